// One Adam update of one element.
#pragma once

#include "math/elementary.h"
#include "math/narrow.h"

namespace catfast {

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
            T(options.eps)};
  }

  // `peak` is the largest second moment so far; only AMSGrad uses it.
  template <bool kAmsgrad>
  CATFAST_INLINE void update(T& param, T grad, T& first, T& second, T& peak) const {
    // Clamped so that an infinite parameter, such as a mask, meets no 0 * inf without decay.
    const T finite = at_least(at_most(param, Format<T>::kLargest), -Format<T>::kLargest);
    grad = grad * grad_factor + l2 * finite;
    first = beta1 * first + gain1 * grad;
    second = beta2 * second + gain2 * grad * grad;
    if constexpr (kAmsgrad) peak = at_least(second, peak);
    const T denominator = square_root(kAmsgrad ? peak : second) * correction2 + eps;
    // One subtraction, so that the parameter is rounded once.
    param -= shrink * finite + step_size * first / denominator;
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

  static CATFAST_INLINE int32_t unit_bits(float rounded) {
    const int32_t binade = at_least(bit_cast<int32_t>(rounded) & 0x7f800000, kLowestBinade << 23);
    return binade - ((kMantissaBits + 16) << 23);
  }

  static CATFAST_INLINE float join(float rounded, int16_t residual) {
    return rounded + float(residual) * bit_cast<float>(unit_bits(rounded));
  }

  static CATFAST_INLINE int16_t of(float exact, float rounded) {
    const float units = (exact - rounded) * bit_cast<float>((254 << 23) - unit_bits(rounded));
    // Short of half the spacing, so that joining and rounding again gives the same parameter.
    const float bounded = units > -32764 ? at_most(units, 32764.0f) : -32764;
    constexpr float kRounder = 0x1.8p23f;
    return int16_t(bit_cast<int32_t>(bounded + kRounder));
  }
};

}  // namespace catfast
