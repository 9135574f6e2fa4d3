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

struct BceJob {
  int64_t size;
  bool in_double, mean;
  BceOptions options;
  Operand input, target, weight, pos_weight;

  Operand upstream;                  // the gradient that arrives at the loss
  const int64_t* divisor = nullptr;  // the forward pass's count, for a mean with ignored targets
  bool keep_if_unit = false;         // `grad` is already right for an upstream gradient of 1

  // Each output is optional.
  Buffer losses, grad, reduced;
  int64_t* count = nullptr;

  CATFAST_INLINE BceLevel level() const { return options.level(weight.data || upstream.rank > 0); }

  // The methods below read or write the device's memory.

  CATFAST_INLINE bool is_done() const { return keep_if_unit && upstream.at_offset<double>(0) == 1; }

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
