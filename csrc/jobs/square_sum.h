// The sum of squares over many tensors: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/operand.h"
#include "math/elementary.h"

namespace catfast {

// sum(zero) adds a run's squares in the zero's type. Those of exploding gradients overflow float,
// and are added again in double.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Stored, class Sum>
CATFAST_INLINE double without_overflow(const Sum& sum) {
  const double quick = sum(Wide<Stored>{});
  if constexpr (std::is_same_v<Stored, Float16>) {
    return quick;  // its squares cannot
  } else {
    return quick <= Format<double>::kLargest ? quick : sum(double{});
  }
}

struct SquareSumTensor {
  int64_t size;
  Dtype dtype;
  const void* data;
};

struct SquareSumJob {
  const SquareSumTensor* tensors;  // in host memory
  int64_t tensor_count;
  double* result;
};

}  // namespace catfast
