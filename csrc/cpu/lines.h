// A matrix times a vector, from either side, for a matrix of any stored type.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "math/narrow.h"

namespace catfast::CATFAST_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// `count` lines of `length` consecutive elements, `stride` elements apart. Several lines are read
// together, so that they share the loads and stores of the vector.
template <class Stored, class T>
struct Lines {
  const Stored* data;
  int64_t count, length, stride;
  int64_t ahead;  // elements from here to what the caller reads next, for prefetching

  // out[line] = line . vector
  void dot(const T* vector, T* out, bool prefetch) const {
    in_groups([&](auto size, int64_t line) {
      dot_group<size>(data + line * stride, vector, out + line, prefetch);
    });
  }

  // out += the sum of factors[line] * line
  void add_scaled(const T* factors, T* out, bool prefetch) const {
    in_groups([&](auto size, int64_t line) {
      add_group<size>(data + line * stride, factors + line, out, prefetch);
    });
  }

 private:
  static constexpr int kLanes = kVectorBytes / sizeof(T);
  typedef T Vector __attribute__((vector_size(kVectorBytes)));

  template <class Action>
  CATFAST_INLINE void in_groups(const Action& action) const {
    int64_t line = 0;
    for (; line + 8 <= count; line += 8) action(std::integral_constant<int, 8>{}, line);
    for (; line + 2 <= count; line += 2) action(std::integral_constant<int, 2>{}, line);
    if (line < count) action(std::integral_constant<int, 1>{}, line);
  }

  template <class From>
  static CATFAST_INLINE Vector load(const From* from) {
    Vector vector;
    if constexpr (std::is_same_v<From, T>) {
      memcpy(&vector, from, sizeof vector);
      return vector;
    }
    // Compilers widen narrow types in several steps where one instruction does it.
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<From, uint8_t> && sizeof(T) == 4) {
      const auto bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      return _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
    } else if constexpr (sizeof(From) == 2) {
      const auto halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
      if (std::is_same_v<From, Float16>) return _mm512_maskz_cvtph_ps(0xffff, halves);
      return Vector(
          _mm512_maskz_slli_epi32(0xffff, _mm512_maskz_cvtepu16_epi32(0xffff, halves), 16));
    }
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<From, uint8_t> && sizeof(T) == 4) {
      return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
    } else if constexpr (sizeof(From) == 2) {
      const auto halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      if (std::is_same_v<From, Float16>) return _mm256_cvtph_ps(halves);
      return Vector(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
    }
#endif
    T values[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = convert<T>(from[lane]);
    memcpy(&vector, values, sizeof vector);
    return vector;
  }

  // A line's last vector overlaps the one before; this is true in the lanes that are new.
  CATFAST_INLINE auto new_lanes() const {
    static constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(kNumbers) >= T(kLanes - length % kLanes);
  }

  template <int kBytes = kVectorBytes, class Part>
  static CATFAST_INLINE T sum(Part part) {
    if constexpr (kBytes == 2 * sizeof(T)) {
      return part[0] + part[1];
    } else {
      typedef T Half __attribute__((vector_size(kBytes / 2)));
      Half halves[2];
      memcpy(halves, &part, kBytes);
      return sum<kBytes / 2>(halves[0] + halves[1]);
    }
  }

  CATFAST_INLINE void fetch_ahead(const Stored* at) const {
    // As a number, since the address may lie past the end.
    __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(at) + ahead * sizeof(Stored)), 0, 2);
  }

  template <int kSize>
  CATFAST_INLINE void dot_group(const Stored* lines, const T* vector, T* out, bool prefetch) const {
    if (length < kLanes) {
      T sums[kSize] = {};
      for (int64_t i = 0; i < length; ++i) {
        for (int k = 0; k < kSize; ++k) sums[k] += convert<T>(lines[k * stride + i]) * vector[i];
      }
      memcpy(out, sums, sizeof sums);
      return;
    }
    Vector sums[kSize] = {};
    for (int64_t i = 0; i + kLanes <= length; i += kLanes) {
      const Vector shared = load(vector + i);
#pragma GCC unroll 8
      for (int k = 0; k < kSize; ++k) {
        if (prefetch) fetch_ahead(lines + k * stride + i);
        sums[k] += load(lines + k * stride + i) * shared;
      }
    }
    if (length % kLanes != 0) {
      const int64_t i = length - kLanes;
      const Vector shared = load(vector + i);
#pragma GCC unroll 8
      for (int k = 0; k < kSize; ++k) {
        sums[k] = new_lanes() ? sums[k] + load(lines + k * stride + i) * shared : sums[k];
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < kSize; ++k) out[k] = sum(sums[k]);
  }

  template <int kSize>
  CATFAST_INLINE void add_group(const Stored* lines, const T* factors, T* out,
                                bool prefetch) const {
    T own[kSize];  // a copy that cannot alias `out`, and so stays in registers
    memcpy(own, factors, sizeof own);
    if (length < kLanes) {
      for (int64_t i = 0; i < length; ++i) {
        T total = 0;
        for (int k = 0; k < kSize; ++k) total += convert<T>(lines[k * stride + i]) * own[k];
        out[i] += total;
      }
      return;
    }
    const Lines self = *this;  // likewise
    const auto combined = [&](int64_t i) __attribute__((always_inline)) {
      Vector total = load(lines + i) * own[0];
      if (prefetch) self.fetch_ahead(lines + i);
#pragma GCC unroll 8
      for (int k = 1; k < kSize; ++k) {
        if (prefetch) self.fetch_ahead(lines + k * self.stride + i);
        total += load(lines + k * self.stride + i) * own[k];
      }
      return total;
    };
    const auto add = [&](int64_t i, Vector change) __attribute__((always_inline)) {
      change += load(out + i);
      memcpy(out + i, &change, sizeof change);
    };
    for (int64_t i = 0; i + kLanes <= self.length; i += kLanes) add(i, combined(i));
    if (self.length % kLanes != 0) {
      add(self.length - kLanes, self.new_lanes() ? combined(self.length - kLanes) : Vector{});
    }
  }
};

}  // namespace catfast::CATFAST_TARGET
