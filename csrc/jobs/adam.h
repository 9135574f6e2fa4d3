// One Adam step over checked arguments: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/operand.h"
#include "math/adam.h"

namespace catfast {

// `size` consecutive elements in each array. Moments are float, or double beside double.
struct AdamTensor {
  int64_t size;
  Dtype dtype;
  int32_t group;
  void* param;
  const void* grad;
  void *first, *second;
  void* peak;         // AMSGrad only
  int16_t* residual;  // 16-bit parameters only
  float* step;
};

enum AdamMoments { kPlainMoments, kAmsgradMoments, kCodedMoments };

struct AdamGroup {
  AdamOptions options;
  Buffer lr, beta1, beta2;  // where present, these replace the options' values
};

// One-element tensors that steer the whole step. Each is optional.
struct AdamControl {
  Buffer grad_scale, found_inf, grad_square_sum;

  // These read the device's memory.

  CATFAST_INLINE bool skips() const { return found_inf.get_or(0) != 0; }

  template <class T>
  CATFAST_INLINE AdamStep<T> step(const AdamGroup& group, double count) const {
    AdamOptions options = group.options;
    options.lr = group.lr.get_or(options.lr);
    options.beta1 = group.beta1.get_or(options.beta1);
    options.beta2 = group.beta2.get_or(options.beta2);
    const double factor = grad_factor(options, grad_scale.get_or(1), grad_square_sum.get_or(0));
    return AdamStep<T>::make(options, count, factor);
  }
};

// Where a step leaves the sum of its stored gradients' squares, in parts that the reader adds. On a
// GPU that spares each step a launch. A skipped step leaves infinity.
struct SquareSums {
  static constexpr int kCount = 1024;

  double* parts = nullptr;  // null if they are not wanted
  bool adds = false;        // to those of the same step's earlier kernels
};

struct AdamJob {
  static CATFAST_INLINE float next_step(float count) { return count + 1; }

  const AdamTensor* tensors;  // both arrays are in host memory
  int64_t tensor_count;
  const AdamGroup* groups;
  AdamControl control;
  SquareSums squares;
};

}  // namespace catfast
