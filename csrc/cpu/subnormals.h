// Treats subnormal numbers as zero on this thread, for a scope. Many processors take a hundred
// times longer over them.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace catfast::CATFAST_TARGET {

// Adam's moments of idle parameters decay into the subnormal range. Flushing them changes the
// denominator by about 1e-19, which shows only beside an eps below this.
constexpr double kSmallestEpsForFlushing = 1e-16;

class FlushSubnormals {
 public:
  explicit FlushSubnormals(bool enabled) : saved_(mode()) {
    if (enabled) set_mode(saved_ | kFlush);
  }
  ~FlushSubnormals() { set_mode(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // flush to zero, denormals are zero
  static uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t mode() { return 0; }
  static void set_mode(uint64_t) {}
#endif

  const uint64_t saved_;
};

}  // namespace catfast::CATFAST_TARGET
