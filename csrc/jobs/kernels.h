// The kernels that every target provides. A target is one CPU instruction set, or CUDA.
#pragma once

#include "jobs/context.h"

// X(function, job). A new kernel is one more line here.
#define CATFAST_KERNELS(X)                   \
  X(adam, AdamJob)                           \
  X(adam_8bit, Adam8bitJob)                  \
  X(augment, AugmentJob)                     \
  X(bce, BceJob)                             \
  X(linear_bce, LinearBceJob)                \
  X(pool_norm, PoolNormJob)                  \
  X(pool_norm_backward, PoolNormBackwardJob) \
  X(sparse_adam, SparseAdamJob)              \
  X(sparse_linear_bce, SparseLinearBceJob)   \
  X(square_sum, SquareSumJob)

// Those that only the CPU has. Their callers steer other devices around them.
#define CATFAST_CPU_KERNELS(X)               \
  X(conv_pool, ConvPoolJob)                  \
  X(conv_pool_backward, ConvPoolBackwardJob) \
  X(many_labels, ManyLabelsJob)

namespace catfast {

#define CATFAST_DECLARE(function, Job) struct Job;
CATFAST_KERNELS(CATFAST_DECLARE)
CATFAST_CPU_KERNELS(CATFAST_DECLARE)
#undef CATFAST_DECLARE

struct Kernels {
#define CATFAST_DECLARE(function, Job) void (*function)(const Job&, Context&);
  CATFAST_KERNELS(CATFAST_DECLARE)
  CATFAST_CPU_KERNELS(CATFAST_DECLARE)
#undef CATFAST_DECLARE
};

// The build names the target, so that each copy of a kernel has a namespace of its own.
#ifdef CATFAST_TARGET
namespace CATFAST_TARGET {
#define CATFAST_DECLARE(function, Job) void function(const Job&, Context&);
CATFAST_KERNELS(CATFAST_DECLARE)
CATFAST_CPU_KERNELS(CATFAST_DECLARE)
#undef CATFAST_DECLARE

extern const Kernels kKernels;
}  // namespace CATFAST_TARGET
#endif

}  // namespace catfast
