// A 2 x 2 max pool, batch norm and ReLU of one element, forward and backward.
#pragma once

#include "math/elementary.h"

namespace catfast {

template <class T>
struct Winner {
  T value;
  T corner;  // 0 to 3, row by row; of the value's type, so that both fill vectors alike

  // As in torch, the first of equal values wins, and NaN beats everything.
  CATFAST_INLINE Winner against(T rival, T rival_corner) const {
    const auto loses = (rival > value) | (rival != rival);
    return {loses ? rival : value, loses ? rival_corner : corner};
  }
};

// T may be one of the CPU's vectors.
template <class T>
CATFAST_INLINE Winner<T> max_pool(T top_left, T top_right, T bottom_left, T bottom_right) {
  return Winner<T>{top_left, T{}}
      .against(top_right, T{} + 1)
      .against(bottom_left, T{} + 2)
      .against(bottom_right, T{} + 3);
}

// Two sums over a channel. Forward: of the values less a shift, and of their squares. Backward: of
// the gradient after the ReLU, and of its product with the centred value.
template <class T>
struct ChannelSums {
  T plain, product;

  CATFAST_INLINE ChannelSums operator+(ChannelSums other) const {
    return {plain + other.plain, product + other.product};
  }

  template <class Other>
  CATFAST_INLINE explicit operator ChannelSums<Other>() const {
    return {Other(plain), Other(product)};
  }
};

template <class T>
CATFAST_INLINE ChannelSums<T> moment_terms(T pooled, T shift) {
  return {pooled - shift, (pooled - shift) * (pooled - shift)};
}

// One channel's normalisation.
template <class T>
struct Norm {
  T mean, scale, bias;

  CATFAST_INLINE T before_relu(T pooled) const { return (pooled - mean) * scale + bias; }
  CATFAST_INLINE T output(T pooled) const { return at_least(before_relu(pooled), T(0)); }
  CATFAST_INLINE T gated(T pooled, T grad) const { return before_relu(pooled) <= 0 ? 0 : grad; }

  CATFAST_INLINE ChannelSums<T> grad_terms(T pooled, T grad) const {
    return {gated(pooled, grad), gated(pooled, grad) * (pooled - mean)};
  }

  // `drift` is what flows back through the batch's mean and variance; zero in evaluation.
  CATFAST_INLINE T pooled_grad(T pooled, T grad, ChannelSums<T> drift) const {
    return (gated(pooled, grad) - drift.plain - (pooled - mean) * drift.product) * scale;
  }
};

}  // namespace catfast
