// Branch-free exp, log1p and pow on the ranges that the formulas need. Unlike the C library's,
// they take vectors too. The polynomials are Chebyshev fits, good to half a unit in the last place.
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
template <class V, class... Rest>
CATFAST_INLINE V polynomial(const V& x, Scalar<V> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, rest...);
  }
}

// Picks the overload of a function for float or for double, or for vectors of them.
template <class V, class T>
using If = std::enable_if_t<std::is_same_v<Scalar<V>, T>, V>;

// exp(r) is computed as 2^-64 exp(r) and multiplied by 2^(n + 64), which stays a normal number
// where 2^n would not: results then underflow gradually, at no extra cost.
constexpr int kExpHeadroom = 64;

template <class V>
CATFAST_INLINE If<V, float> lowered_exp(const V& r) {
  constexpr float s = 0x1p-64f;
  return polynomial(r, s, s, s * 0.5f, s * 0.166665763f, s * 0.0416665524f, s * 0.00836323295f,
                    s * 0.00139262504f);
}

template <class V>
CATFAST_INLINE If<V, double> lowered_exp(const V& r) {
  constexpr double s = 0x1p-64;
  return polynomial(r, s, s, s * 0.5000000000000001, s * 0.16666666666666669,
                    s * 0.041666666666623824, s * 0.008333333333330039, s * 0.0013888888917367081,
                    s * 0.00019841269863171557, s * 2.4801521057868204e-05,
                    s * 2.7557268276905696e-06, s * 2.7620201591031547e-07,
                    s * 2.5100472505694996e-08);
}

// The power of two whose exponent is nearest to a real number.
template <class V, class T = Scalar<V>>
struct PowerOfTwo {
  V exponent, raised;

  CATFAST_INLINE explicit PowerOfTwo(const V& real_exponent) {
    using F = Format<T>;
    // Adding this rounds to a whole number and leaves the biased exponent in the low bits.
    constexpr T kRounder = T(1.5) * F::kIntegerSpacing + F::kBias + kExpHeadroom;
    const V rounded = real_exponent + kRounder;
    exponent = rounded - kRounder;
    raised = bits_as<T>(bits_as<typename F::Bits>(rounded) << F::kMantissaBits);
  }

  // 2^exponent * exp(r), for |r| <= ln(2) / 2.
  CATFAST_INLINE V times_exp(const V& r) const { return lowered_exp(r) * raised; }
};

// exp(-x) for x >= 0.
template <class V, class T = Scalar<V>>
CATFAST_INLINE V exp_negative(const V& any) {
  using F = Format<T>;
  const V x = at_most(any, T(F::kUnderflow));
  const PowerOfTwo<V> power(x * T(-kLog2E));
  return power.times_exp((power.exponent * -F::kLn2High - x) - power.exponent * T(F::kLn2Low));
}

// log(1 + x) for 0 <= x <= 1.
template <class V>
CATFAST_INLINE If<V, float> log1p_unit(const V& x) {
  // Odd and even terms as two chains: one long chain would leave the vector units waiting.
  const V square = x * x;
  const V even = polynomial(square, -0.49999997f, -0.249865264f, -0.158475652f, -0.0667577237f,
                            -0.00446621142f);
  const V odd = polynomial(square, 0.333328426f, 0.19854106f, 0.115618452f, 0.0252240542f);
  return x + square * (even + x * odd);
}

template <class V>
CATFAST_INLINE If<V, double> log1p_unit(const V& x) {
  // 2 atanh(s), with 2 s written as x - s x so that the leading term is exact.
  const V s = x / (2 + x), square = s * s;
  const V series =
      polynomial(square, 0.6666666666666666, 0.40000000000014585, 0.2857142856710876,
                 0.22222222717427864, 0.18181789436132859, 0.15385570064958623, 0.13314144209654935,
                 0.12001072809590713, 0.08800738486144674, 0.1616404561194353);
  return x - s * (x - square * series);
}

// A positive normal number as 2^binade * (1 + fraction).
template <class V, class T = Scalar<V>>
struct Binary {
  V binade, fraction;

  CATFAST_INLINE explicit Binary(const V& number) {
    using F = Format<T>;
    using Bits = typename F::Bits;
    const auto bits = bits_as<Bits>(number);
    const Bits mantissa_mask = (Bits(1) << F::kMantissaBits) - 1;
    fraction = bits_as<T>((bits & mantissa_mask) | bit_cast<Bits>(T(1))) - 1;
    binade = bits_as<T>((bits >> F::kMantissaBits) | bit_cast<Bits>(F::kIntegerSpacing)) -
             (F::kIntegerSpacing + F::kBias);
  }
};

// log(1 + x) for finite x >= 0.
template <class V, class T = Scalar<V>>
CATFAST_INLINE V log1p_positive(const V& x) {
  const Binary<V> sum(1 + x);
  return choose(x > 1, sum.binade * T(kLn2), T(0)) + log1p_unit(choose(x > 1, sum.fraction, x));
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
template <class V, class T>
CATFAST_INLINE V power_unit(const V& base, Exponent<T> exponent) {
  using F = Format<T>;
  const auto [binade, fraction] = Binary<V>(base);
  const V exact = exponent.high * binade;
  const V rest = exponent.low * binade + exponent.value() * T(kLog2E) * log1p_unit(fraction);
  const PowerOfTwo<V> power(exact + rest);
  const V result = power.times_exp(((exact - power.exponent) + rest) * T(kLn2));
  return choose(exact + rest < F::kUnderflow * T(-kLog2E), T(0), result);
}

}  // namespace catfast
