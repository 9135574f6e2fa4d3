// What lets one formula compile for every instruction set and for the GPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

// Forced inlining also keeps the linker from sharing one instruction set's copy with another.
// Under AddressSanitizer it takes minutes to compile, and the baseline's copies are linked first.
#ifdef __SANITIZE_ADDRESS__
#define CATFAST_INLINE_LAMBDA
#else
#define CATFAST_INLINE_LAMBDA __attribute__((always_inline))
#endif
#ifdef __CUDACC__
#define CATFAST_INLINE __host__ __device__ __forceinline__
#else
#define CATFAST_INLINE inline CATFAST_INLINE_LAMBDA
#endif

namespace catfast {

template <class To, class From>
CATFAST_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A formula's numbers are floats or doubles, or the CPU's vectors of them.
template <class Number, bool = std::is_arithmetic_v<Number>>
struct ScalarOf {
  using Scalar = Number;
};
template <class Number>
struct ScalarOf<Number, false> : Number {};
template <class Number>
using Scalar = typename ScalarOf<Number>::Scalar;

// bit_cast of each element.
template <class To, class Number>
CATFAST_INLINE auto bits_as(const Number& number) {
  if constexpr (std::is_arithmetic_v<Number>) {
    return bit_cast<To>(number);
  } else {
    return number.template bits_as<To>();
  }
}

// `?:`, in a form that vectors can overload.
template <class Yes, class No>
CATFAST_INLINE auto choose(bool condition, Yes yes, No no) {
  return condition ? yes : no;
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
