// The 16-bit floating types as storage, with branch-free conversions that round to nearest even.
#pragma once

#include <type_traits>

#include "math/portable.h"

namespace catfast {

// Enumerations, not structs: compilers vectorise loops over them as plain integers.
enum class BFloat16 : uint16_t {};
enum class Float16 : uint16_t {};

// The type in which values stored as Stored are computed.
template <class Stored>
using Wide = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

template <class Stored>
CATFAST_INLINE Stored widen(Stored value) {
  return value;
}

CATFAST_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t(value) << 16); }

CATFAST_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(uint16_t(value)));
  return result;
#else
  const uint32_t sign = (uint32_t(value) & 0x8000) << 16;
  const int32_t magnitude = uint32_t(value) & 0x7fff;
  const uint32_t rebias = (magnitude >= 0x7c00 ? 255 - 31 : 127 - 15) << 23;
  const uint32_t normal = (magnitude << 13) + rebias;
  const uint32_t subnormal = bit_cast<uint32_t>(float(magnitude) * 0x1p-24f);
  return bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
#endif
}

// The nearest bfloat16, as a float.
template <class V>
CATFAST_INLINE V rounded_to_bfloat16(const V& value) {
  const auto bits = bits_as<uint32_t>(value);
  const auto rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) & 0xffff0000u;
  return choose(value == value, bits_as<float>(rounded), bit_cast<float>(0x7fc00000));
}

CATFAST_INLINE BFloat16 to_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return BFloat16(result);
#else
  return BFloat16(bit_cast<uint32_t>(rounded_to_bfloat16(value)) >> 16);
#endif
}

CATFAST_INLINE Float16 to_float16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return Float16(result);
#else
  const uint32_t bits = bit_cast<uint32_t>(value);
  const int32_t magnitude = bits & 0x7fffffff;
  const int32_t rounded = (magnitude - ((127 - 15) << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // A float near 0.5 has the spacing of float16's subnormals, so the addition does the rounding.
  const int32_t subnormal = bit_cast<int32_t>(bit_cast<float>(magnitude) + 0.5f) - (126 << 23);
  const int32_t ordered = magnitude < (113 << 23) ? subnormal : at_most(rounded, 0x7c00);
  return Float16(((bits >> 16) & 0x8000) | (magnitude > 0x7f800000 ? 0x7e00 : ordered));
#endif
}

// static_cast that also knows the 16-bit types.
template <class To, class From>
CATFAST_INLINE To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(float(widen(value)));
  } else if constexpr (std::is_same_v<To, Float16>) {
    return to_float16(float(widen(value)));
  } else {
    return static_cast<To>(widen(value));
  }
}

}  // namespace catfast
