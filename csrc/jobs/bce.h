// One pass of the loss over checked arguments: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/operand.h"
#include "math/bce.h"

namespace catfast {

struct BceTotal {
  double loss, count;

  CATFAST_INLINE BceTotal operator+(BceTotal other) const {
    return {loss + other.loss, count + other.count};
  }
};

// Takes a gradient that is ready for an upstream gradient of 1, and scales it to another one.
template <class T>
struct Rescaling {
  T factor;
  bool keeps_zeros;

  // Whether the product has the digits that computing it anew would give. Underflow loses some.
  CATFAST_INLINE bool suits(T ready) const {
    const T least = at_most(magnitude(ready), magnitude(ready * factor));
    return (least >= Format<T>::kSmallest) | (magnitude(ready) <= T(keeps_zeros) - 1);
  }
};

struct BceJob {
  int64_t size;
  bool in_double, mean;
  BceOptions options;
  Operand input, target, weight, pos_weight;

  Operand upstream;                  // the gradient that arrives at the loss
  const int64_t* divisor = nullptr;  // the forward pass's count, for a mean with ignored targets
  bool amends = false;               // `grad` is already right for an upstream gradient of 1

  // Each output is optional.
  Buffer losses, grad, reduced;
  int64_t* count = nullptr;

  CATFAST_INLINE BceLevel level() const { return options.level(weight.data || upstream.rank > 0); }

  // The methods below read or write the device's memory.

  CATFAST_INLINE bool is_done() const { return amends && upstream.at_offset<double>(0) == 1; }

  // Calls action(stored zero, Rescaling) if `grad` can be amended by scaling. T is the compute
  // type.
  template <class T, class Action>
  CATFAST_INLINE void if_rescales(const Action& action) const {
    if (!amends) return;
    const double factor = upstream.at_offset<double>(0), reach = magnitude(factor);
    if (!(reach <= Format<T>::kLargest)) return;
    if (grad.dtype == (in_double ? Dtype::kFloat64 : Dtype::kFloat32)) {
      // Up to this factor, what has underflowed to zero would still be subnormal.
      action(T{}, Rescaling<T>{T(factor), reach <= 0x1p24});
    } else if constexpr (std::is_same_v<T, float>) {
      // Only a power of two does not round a second time. float16 underflows too early to gain.
      const bool exact = bit_cast<uint64_t>(factor) << 12 == 0;
      if (exact && grad.dtype == Dtype::kBFloat16) {
        action(BFloat16{}, Rescaling<T>{T(factor), reach <= 1});
      }
    }
  }

  // The part of the gradient's factor that all elements share.
  CATFAST_INLINE double grad_scale() const {
    const double shared = upstream.rank == 0 ? upstream.at_offset<double>(0) : 1;
    return mean ? shared / double(at_least<int64_t>(divisor ? *divisor : size, 1)) : shared;
  }

  CATFAST_INLINE void finish(BceTotal total) const {
    // As in torch, the mean of nothing is NaN. That of ignored targets alone is 0.
    const double terms = options.ignores() ? at_least(total.count, 1.0) : double(size);
    reduced.set(mean ? total.loss / terms : total.loss);
    if (count) *count = options.ignores() ? int64_t(total.count) : size;
  }
};

}  // namespace catfast
