// Branch-free exp, log1p and pow on the ranges that the formulas need. Unlike the C library's,
// they vectorise. The polynomials are Chebyshev fits, good to half a unit in the last place.
#pragma once

#include <math.h>

#include "math/portable.h"

namespace catfast {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr int kMantissaBits = 23, kBias = 127;
  static constexpr float kSmallest = 0x1p-126f, kLargest = 0x1.fffffep127f;
  static constexpr float kIntegerSpacing = 0x1p23f;  // from here on, floats are whole numbers
  static constexpr float kUnderflow = 105;           // exp(-kUnderflow) rounds to zero
  static constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr int kMantissaBits = 52, kBias = 1023;
  static constexpr double kSmallest = 0x1p-1022, kLargest = 0x1.fffffffffffffp1023;
  static constexpr double kIntegerSpacing = 0x1p52;
  static constexpr double kUnderflow = 746;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 1.9082149292705877e-10;
};

constexpr double kLn2 = 0.6931471805599453, kLog2E = 1.4426950408889634;

#ifdef __CUDA_ARCH__
#define CATFAST_LIBM(name) ::name
#else
#define CATFAST_LIBM(name) __builtin_##name
#endif
CATFAST_INLINE float magnitude(float x) { return CATFAST_LIBM(fabsf)(x); }
CATFAST_INLINE double magnitude(double x) { return CATFAST_LIBM(fabs)(x); }
CATFAST_INLINE float square_root(float x) { return CATFAST_LIBM(sqrtf)(x); }
CATFAST_INLINE double square_root(double x) { return CATFAST_LIBM(sqrt)(x); }
#undef CATFAST_LIBM

// first + x * (second + x * (...))
template <class T, class... Rest>
CATFAST_INLINE T polynomial(T x, T first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

// exp(r) is computed as 2^-64 exp(r) and multiplied by 2^(n + 64), which stays a normal number
// where 2^n would not: results then underflow gradually, at no extra cost.
constexpr int kExpHeadroom = 64;

CATFAST_INLINE float lowered_exp(float r) {
  constexpr float s = 0x1p-64f;
  return polynomial(r, s, s, s * 0.5f, s * 0.166665763f, s * 0.0416665524f, s * 0.00836323295f,
                    s * 0.00139262504f);
}

CATFAST_INLINE double lowered_exp(double r) {
  constexpr double s = 0x1p-64;
  return polynomial(r, s, s, s * 0.5000000000000001, s * 0.16666666666666669,
                    s * 0.041666666666623824, s * 0.008333333333330039, s * 0.0013888888917367081,
                    s * 0.00019841269863171557, s * 2.4801521057868204e-05,
                    s * 2.7557268276905696e-06, s * 2.7620201591031547e-07,
                    s * 2.5100472505694996e-08);
}

// The power of two whose exponent is nearest to a real number.
template <class T>
struct PowerOfTwo {
  T exponent, raised;

  CATFAST_INLINE explicit PowerOfTwo(T real_exponent) {
    using F = Format<T>;
    // Adding this rounds to a whole number and leaves the biased exponent in the low bits.
    constexpr T kRounder = T(1.5) * F::kIntegerSpacing + F::kBias + kExpHeadroom;
    const T rounded = real_exponent + kRounder;
    exponent = rounded - kRounder;
    raised = bit_cast<T>(bit_cast<typename F::Bits>(rounded) << F::kMantissaBits);
  }

  // 2^exponent * exp(r), for |r| <= ln(2) / 2.
  CATFAST_INLINE T times_exp(T r) const { return lowered_exp(r) * raised; }
};

// exp(-x) for x >= 0.
template <class T>
CATFAST_INLINE T exp_negative(T x) {
  using F = Format<T>;
  x = at_most(x, F::kUnderflow);
  const PowerOfTwo<T> power(x * T(-kLog2E));
  return power.times_exp((power.exponent * -F::kLn2High - x) - power.exponent * F::kLn2Low);
}

// log(1 + x) for 0 <= x <= 1.
CATFAST_INLINE float log1p_unit(float x) {
  // Odd and even terms as two chains: one long chain would leave the vector units waiting.
  const float square = x * x;
  const float even = polynomial(square, -0.49999997f, -0.249865264f, -0.158475652f, -0.0667577237f,
                                -0.00446621142f);
  const float odd = polynomial(square, 0.333328426f, 0.19854106f, 0.115618452f, 0.0252240542f);
  return x + square * (even + x * odd);
}

CATFAST_INLINE double log1p_unit(double x) {
  // 2 atanh(s), with 2 s written as x - s x so that the leading term is exact.
  const double s = x / (2 + x), square = s * s;
  const double series =
      polynomial(square, 0.6666666666666666, 0.40000000000014585, 0.2857142856710876,
                 0.22222222717427864, 0.18181789436132859, 0.15385570064958623, 0.13314144209654935,
                 0.12001072809590713, 0.08800738486144674, 0.1616404561194353);
  return x - s * (x - square * series);
}

// An exponent split so that `high` times any binary exponent is exact.
template <class T>
struct Exponent {
  T high, low;

  static CATFAST_INLINE Exponent split(double value) {
    const double high = bit_cast<double>(bit_cast<uint64_t>(value) >> 41 << 41);
    return {T(high), T(value - high)};
  }

  CATFAST_INLINE T value() const { return high + low; }
};

// base^exponent for a normal base in (0, 1] and exponent >= 0. Its error grows with the exponent
// alone, where that of exp(exponent * log(base)) also grows with |log(base)|.
template <class T>
CATFAST_INLINE T power_unit(T base, Exponent<T> exponent) {
  using F = Format<T>;
  using Bits = typename F::Bits;
  const Bits bits = bit_cast<Bits>(base), mantissa_mask = (Bits(1) << F::kMantissaBits) - 1;
  const T mantissa = bit_cast<T>((bits & mantissa_mask) | bit_cast<Bits>(T(1)));
  const T binade = bit_cast<T>((bits >> F::kMantissaBits) | bit_cast<Bits>(F::kIntegerSpacing)) -
                   (F::kIntegerSpacing + F::kBias);
  const T exact = exponent.high * binade;
  const T rest = exponent.low * binade + exponent.value() * T(kLog2E) * log1p_unit(mantissa - 1);
  const PowerOfTwo<T> power(exact + rest);
  const T result = power.times_exp(((exact - power.exponent) + rest) * T(kLn2));
  return exact + rest < F::kUnderflow * T(-kLog2E) ? 0 : result;
}

}  // namespace catfast
