// What the formulas of Adam need of the CPU's vectors.
#pragma once

#include "cpu/vector.h"
#include "math/adam_8bit.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace catfast::CATFAST_TARGET {

using catfast::square_root;  // which the overload below would hide

using Floats = Vector<float>;
using Integers = Vector<int32_t>;

// Part k of the result is action(k).
template <class T, int K, class Action>
CATFAST_INLINE Vectors<T, K> each_part(const Action& action) {
  Vectors<T, K> result;
#pragma GCC unroll 8
  for (int k = 0; k < K; ++k) result.parts[k] = action(k);
  return result;
}
#define CATFAST_EACH(T, ...) \
  return each_part<T, K>([&](int k) CATFAST_INLINE_LAMBDA { return __VA_ARGS__; })

template <class T, int K>
CATFAST_INLINE Vectors<T, K> larger(const Vectors<T, K>& a, const Vectors<T, K>& b) {
  CATFAST_EACH(T, at_least(a.parts[k], b.parts[k]));
}

template <class T, int K>
CATFAST_INLINE Vectors<T, K> smaller(const Vectors<T, K>& a, const Vectors<T, K>& b) {
  CATFAST_EACH(T, at_most(a.parts[k], b.parts[k]));
}

template <int K>
CATFAST_INLINE Vectors<float, K> as_real(const Vectors<int32_t, K>& codes) {
  CATFAST_EACH(float, __builtin_convertvector(codes.parts[k], Floats));
}

template <int K>
CATFAST_INLINE Vectors<int32_t, K> zero_with(const Vectors<int32_t, K>& codes,
                                             const Vectors<int32_t, K>& values) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  CATFAST_EACH(int32_t,
               Integers(_mm256_sign_epi32(__m256i(values.parts[k]), __m256i(codes.parts[k]))));
#else
  return choose(codes == 0, 0, values);
#endif
}

template <class Result, class Action>
CATFAST_INLINE Result each_lane(const Action& action) {
  Result result;
  for (int lane = 0; lane < kLanes<float>; ++lane) result[lane] = action(lane);
  return result;
}

template <int K>
CATFAST_INLINE Vectors<float, K> square_root(const Vectors<float, K>& values) {
#if defined(__AVX512F__)
  CATFAST_EACH(float, _mm512_maskz_sqrt_ps(0xffff, values.parts[k]));
#elif defined(__AVX2__)
  CATFAST_EACH(float, _mm256_sqrt_ps(values.parts[k]));
#elif defined(__SSE2__)
  CATFAST_EACH(float, _mm_sqrt_ps(values.parts[k]));
#else
  CATFAST_EACH(float,
               each_lane<Floats>([&](int i) { return catfast::square_root(values.parts[k][i]); }));
#endif
}

template <int K>
CATFAST_INLINE Vectors<int32_t, K> nearest_short(const Vectors<float, K>& values) {
#if defined(__AVX512F__)
  CATFAST_EACH(int32_t, Integers(_mm512_maskz_cvtps_epi32(0xffff, values.parts[k])));
#elif defined(__AVX2__)
  CATFAST_EACH(int32_t, Integers(_mm256_cvtps_epi32(values.parts[k])));
#elif defined(__SSE2__)
  CATFAST_EACH(int32_t, Integers(_mm_cvtps_epi32(values.parts[k])));
#else
  CATFAST_EACH(int32_t, each_lane<Integers>(
                            [&](int i) { return catfast::nearest_short(values.parts[k][i]); }));
#endif
}

template <class Small>
CATFAST_INLINE Integers load_part(const Small* from) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<Small, int16_t>) {
    return Integers(_mm512_maskz_cvtepi16_epi32(0xffff, _mm256_loadu_si256((const __m256i*)from)));
  }
  const auto bytes = _mm_loadu_si128((const __m128i*)from);
  return Integers(std::is_signed_v<Small> ? _mm512_maskz_cvtepi8_epi32(0xffff, bytes)
                                          : _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<Small, int16_t>) {
    return Integers(_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i*)from)));
  }
  const auto bytes = _mm_loadl_epi64((const __m128i*)from);
  return Integers(std::is_signed_v<Small> ? _mm256_cvtepi8_epi32(bytes)
                                          : _mm256_cvtepu8_epi32(bytes));
#else
  return load_as<int32_t>(from);
#endif
}

// From uint8, int8 or int16.
template <int K, class Small>
CATFAST_INLINE Vectors<int32_t, K> load_integers(const Small* from) {
  CATFAST_EACH(int32_t, load_part(from + k * kLanes<float>));
}

// Of numbers that int16 holds.
CATFAST_INLINE void store_shorts(const Vectors<int32_t, 2>& numbers, void* to) {
  const auto& parts = numbers.parts;
#if defined(__AVX512F__)
  const auto shorts =
      _mm512_maskz_permutexvar_epi64(0xff, _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                     _mm512_packs_epi32(__m512i(parts[0]), __m512i(parts[1])));
#elif defined(__AVX2__)
  const auto shorts =
      _mm256_permute4x64_epi64(_mm256_packs_epi32(__m256i(parts[0]), __m256i(parts[1])), 0xd8);
#else
  using Shorts = Vector<int16_t, kVectorBytes / 2>;
  const Shorts shorts[] = {__builtin_convertvector(parts[0], Shorts),
                           __builtin_convertvector(parts[1], Shorts)};
#endif
  memcpy(to, &shorts, kVectorBytes);
}

// These return what they stored.
CATFAST_INLINE Vectors<float, 2> store_rounded(const Vectors<float, 2>& values, BFloat16* to) {
  const auto rounded = rounded_to_bfloat16(values);
  store_shorts(rounded.bits_as<int32_t>() >> 16, to);
  return rounded;
}

CATFAST_INLINE Vectors<float, 2> store_rounded(const Vectors<float, 2>& values, Float16* to) {
  return each_part<float, 2>([&](int k) CATFAST_INLINE_LAMBDA {
#if defined(__AVX512F__)
    const auto halves = _mm512_maskz_cvtps_ph(0xffff, values.parts[k], _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    const auto halves = _mm256_cvtps_ph(values.parts[k], _MM_FROUND_TO_NEAREST_INT);
#else
    Float16 halves[kLanes<float>];
    for (int i = 0; i < kLanes<float>; ++i) halves[i] = to_float16(values.parts[k][i]);
#endif
    memcpy(to + k * kLanes<float>, &halves, sizeof halves);
    return load_as<float>(to + k * kLanes<float>);
  });
}

// Four vectors of codes saturate into one of bytes.
template <class Byte>
CATFAST_INLINE void store_codes(const Vectors<int32_t, 4>& codes, Byte* to) {
  [[maybe_unused]] constexpr bool kSigned = std::is_signed_v<Byte>;
  const auto& parts = codes.parts;
#if defined(__AVX512F__)
  const auto low = _mm512_packs_epi32(__m512i(parts[0]), __m512i(parts[1])),
             high = _mm512_packs_epi32(__m512i(parts[2]), __m512i(parts[3]));
  const auto bytes = _mm512_maskz_permutexvar_epi32(
      0xffff, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15),
      kSigned ? _mm512_packs_epi16(low, high) : _mm512_packus_epi16(low, high));
#elif defined(__AVX2__)
  const auto low = _mm256_packs_epi32(__m256i(parts[0]), __m256i(parts[1])),
             high = _mm256_packs_epi32(__m256i(parts[2]), __m256i(parts[3]));
  const auto bytes = _mm256_permutevar8x32_epi32(
      kSigned ? _mm256_packs_epi16(low, high) : _mm256_packus_epi16(low, high),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#elif defined(__SSE2__)
  const auto low = _mm_packs_epi32(__m128i(parts[0]), __m128i(parts[1])),
             high = _mm_packs_epi32(__m128i(parts[2]), __m128i(parts[3]));
  const auto bytes = kSigned ? _mm_packs_epi16(low, high) : _mm_packus_epi16(low, high);
#else
  Byte bytes[kVectorBytes];
  for (int i = 0; i < kVectorBytes; ++i) {
    bytes[i] = saturated<Byte>(parts[i / kLanes<float>][i % kLanes<float>]);
  }
#endif
  memcpy(to, &bytes, kVectorBytes);
}
#undef CATFAST_EACH

// Joins the lanes, as a tree.
template <class T, int kBytes = kVectorBytes, class Join>
CATFAST_INLINE T join_lanes(Vector<T, kBytes> vector, const Join& join) {
  if constexpr (kBytes == 16) {
    vector = join(vector, Vector<T, 16>{vector[2], vector[3], vector[0], vector[1]});
    return join(vector, Vector<T, 16>{vector[1], vector[0], vector[3], vector[2]})[0];
  } else {
    Vector<T, kBytes / 2> halves[2];
    memcpy(halves, &vector, kBytes);
    return join_lanes<T, kBytes / 2>(join(halves[0], halves[1]), join);
  }
}

CATFAST_INLINE Reach<float> over_lanes(const Reach<Vectors<float, 1>>& reach) {
  const auto most = [](auto a, auto b) CATFAST_INLINE_LAMBDA { return at_least(a, b); };
  const auto least = [](auto a, auto b) CATFAST_INLINE_LAMBDA { return at_most(a, b); };
  return {join_lanes<uint32_t>(reach.top.parts[0], most),
          join_lanes<uint32_t>(reach.below.parts[0], least),
          join_lanes<int32_t>(reach.ratio.parts[0], most)};
}

}  // namespace catfast::CATFAST_TARGET
