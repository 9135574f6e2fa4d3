// One Adam update of one element.
#pragma once

#include "math/elementary.h"
#include "math/narrow.h"

namespace catfast {

// The CPU's vectors overload these.
template <class T>
CATFAST_INLINE T larger(T a, T b) {
  return at_least(a, b);
}
template <class T>
CATFAST_INLINE T smaller(T a, T b) {
  return at_most(a, b);
}
CATFAST_INLINE float as_real(int32_t number) { return float(number); }
// Past the range of int16, and for NaN, the result is some number at or past either end of it.
CATFAST_INLINE int32_t nearest_short(float value) {
  constexpr float kRounder = 0x1.8p23f;
  const float bounded = value > -32768 ? at_most(value, 32767.0f) : -32768;
  return bit_cast<int32_t>(bounded + kRounder) - bit_cast<int32_t>(kRounder);
}

struct AdamOptions {
  double lr, beta1, beta2, eps, weight_decay;
  double max_grad_norm;  // infinite without clipping
  bool decoupled, maximize;
};

// What the stored gradient is multiplied by: one over the loss scale, and the clipping factor.
// `square_sum` is over the stored, still scaled, gradients.
CATFAST_INLINE double grad_factor(const AdamOptions& options, double scale, double square_sum) {
  const double norm = square_root(square_sum) / scale;
  const bool clips = options.max_grad_norm <= Format<double>::kLargest;
  const double clip = clips ? at_most(options.max_grad_norm / (norm + 1e-6), 1.0) : 1;
  return (options.maximize ? -clip : clip) / scale;
}

// The factors of one tensor's step. They are formed in double: in float, 1 - 0.999 is off by 1e-5.
template <class T>
struct AdamStep {
  T grad_factor, l2, shrink, beta1, gain1, beta2, gain2, step_size, correction2, eps;
  T largest;  // with a constant, GCC takes two instructions for a minimum

  static CATFAST_INLINE AdamStep make(const AdamOptions& options, double step, double grad_factor) {
    return {T(grad_factor),
            T(options.decoupled ? 0 : options.weight_decay),
            T(options.decoupled ? options.lr * options.weight_decay : 0),
            T(options.beta1),
            T(1 - options.beta1),
            T(options.beta2),
            T(1 - options.beta2),
            T(options.lr / (1 - pow(options.beta1, step))),
            T(1 / square_root(1 - pow(options.beta2, step))),
            T(options.eps),
            Format<T>::kLargest};
  }

  template <bool kL2 = true, class V>
  CATFAST_INLINE void advance(const V& param, const V& stored_grad, V& first, V& second) const {
    V grad = stored_grad * grad_factor;
    if constexpr (kL2) grad = grad + l2 * finite(param);
    first = beta1 * first + gain1 * grad;
    second = beta2 * second + gain2 * grad * grad;
  }

  // `root` is that of the second moment. One subtraction, so that the parameter is rounded once.
  template <class V>
  CATFAST_INLINE V moved(const V& param, const V& first, const V& root) const {
    const V denominator = root * correction2 + eps;
    return param - (shrink * finite(param) + step_size * first / denominator);
  }

  // `peak` is the largest second moment so far; only AMSGrad uses it.
  template <bool kAmsgrad, class V>
  CATFAST_INLINE void update(V& param, const V& grad, V& first, V& second, V& peak) const {
    advance(param, grad, first, second);
    if constexpr (kAmsgrad) peak = larger(second, peak);
    param = moved(param, first, square_root(kAmsgrad ? peak : second));
  }

  // So that an infinite parameter, such as a mask, meets no 0 * inf without decay.
  template <class V>
  CATFAST_INLINE V finite(const V& param) const {
    return at_least(at_most(param, largest), -largest);
  }
};

// A 16-bit parameter has a 16-bit residual beside it: what rounding took away, in 65,536ths of
// the parameter's spacing. The pair is as precise as float32, so small updates add up. A residual
// that outlives its parameter's value can move the new value by no more than a rounding would.
template <class Stored>
struct Residual {
  static constexpr bool kUsed = sizeof(Stored) == 2;
  static constexpr int kMantissaBits = std::is_same_v<Stored, BFloat16> ? 7 : 10;
  static constexpr int kLowestBinade = std::is_same_v<Stored, BFloat16> ? 32 : 127 - 14;

  template <class V>
  static CATFAST_INLINE auto unit_bits(const V& rounded) {
    const auto binade = bits_as<int32_t>(rounded) & 0x7f800000;
    return larger(binade, decltype(binade)(kLowestBinade << 23)) - ((kMantissaBits + 16) << 23);
  }

  template <class V, class Signed>
  static CATFAST_INLINE V join(const V& rounded, const Signed& residual) {
    return rounded + as_real(residual) * bits_as<float>(unit_bits(rounded));
  }

  template <class V>
  static CATFAST_INLINE auto of(const V& exact, const V& rounded) {
    auto units =
        nearest_short((exact - rounded) * bits_as<float>((254 << 23) - unit_bits(rounded)));
    // Short of half the spacing, so that joining and rounding again gives the same parameter.
    return smaller(larger(units, decltype(units)(-32764)), decltype(units)(32764));
  }
};

}  // namespace catfast
