// One SparseAdam update of one element, as torch defines it: eps is added before the correction.
#pragma once

#include "math/elementary.h"

namespace catfast {

struct SparseAdamOptions {
  double lr, beta1, beta2, eps, step;
  bool maximize;
};

template <class T>
struct SparseAdamStep {
  T sign, gain1, gain2, step_size, eps;

  static CATFAST_INLINE SparseAdamStep make(const SparseAdamOptions& options) {
    const double correction1 = 1 - pow(options.beta1, options.step);
    const double correction2 = 1 - pow(options.beta2, options.step);
    return {T(options.maximize ? -1 : 1), T(1 - options.beta1), T(1 - options.beta2),
            T(options.lr * square_root(correction2) / correction1), T(options.eps)};
  }

  CATFAST_INLINE void update(T& param, T grad, T& first, T& second) const {
    first += gain1 * (sign * grad - first);
    second += gain2 * (grad * grad - second);
    param -= step_size * first / (square_root(second) + eps);
  }
};

}  // namespace catfast
