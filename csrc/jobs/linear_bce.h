// A linear layer and its loss in one pass: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/bce.h"

namespace catfast {

struct LinearBceTotal {
  BceTotal loss;
  double bias_grad;

  CATFAST_INLINE LinearBceTotal operator+(const LinearBceTotal& other) const {
    return {loss + other.loss, bias_grad + other.bias_grad};
  }
};

struct LinearBceJob {
  BceJob loss;  // an element for each row; its `grad`, if present, is by the logits

  // One of the two strides is 1.
  const void* input;
  Dtype dtype;
  int64_t columns, row_stride, column_stride;
  double input_scale;

  Buffer weight, bias;            // in the compute type; the bias is optional
  Buffer weight_grad, bias_grad;  // both or neither
  double* correction;             // scratch: from `finish` to `finish_column`

  // Calls action(stored zero, compute zero).
  template <class Action>
  __attribute__((always_inline)) void with_types(const Action& action) const {
    if (dtype == Dtype::kUInt8) {
      return loss.in_double ? action(uint8_t{}, double{}) : action(uint8_t{}, float{});
    }
    if (dtype == Dtype::kFloat64) return action(double{}, double{});
    if (dtype == Dtype::kFloat32) return action(float{}, float{});
    return dtype == Dtype::kBFloat16 ? action(BFloat16{}, float{}) : action(Float16{}, float{});
  }

  // The methods below write the device's memory.

  CATFAST_INLINE void finish(const LinearBceTotal& total) const {
    loss.finish(total.loss);
    if (!bias_grad.data) return;
    // The pass divided a mean's gradients by the number of rows, before the count was known.
    const bool recounts = loss.mean && loss.options.ignores();
    *correction = recounts ? double(loss.size) / at_least(total.loss.count, 1.0) : 1;
    bias_grad.set(total.bias_grad * *correction);
  }

  CATFAST_INLINE double column_factor() const { return input_scale * *correction; }

  CATFAST_INLINE void finish_column(int64_t column, double sum) const {
    weight_grad.set(sum * column_factor(), column);
  }
};

}  // namespace catfast
