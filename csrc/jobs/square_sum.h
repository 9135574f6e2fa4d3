// The sum of squares over many tensors: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/operand.h"

namespace catfast {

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
