// What lets one formula compile for every instruction set and for the GPU.
#pragma once

#include <cstdint>
#include <cstring>

// Forced inlining also keeps the linker from sharing one instruction set's copy with another.
#ifdef __CUDACC__
#define CATFAST_INLINE __host__ __device__ __forceinline__
#else
#define CATFAST_INLINE inline __attribute__((always_inline))
#endif

namespace catfast {

template <class To, class From>
CATFAST_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Both return `value` when it is NaN.
template <class T>
CATFAST_INLINE T at_most(T value, T limit) {
  return limit < value ? limit : value;
}

template <class T>
CATFAST_INLINE T at_least(T value, T limit) {
  return limit > value ? limit : value;
}

CATFAST_INLINE int64_t ceil_div(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace catfast
