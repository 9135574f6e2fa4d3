// Sums in a fixed order: over a warp, over a block, and over the blocks in a second launch.
#pragma once

#include "cuda/launch.cuh"

namespace catfast::CATFAST_TARGET {

// Value is a number or a struct of numbers, with operator+. The first lane of each run of `lanes`,
// a power of two, gets that run's sum. Every thread of the warp must call it.
template <class Value>
__device__ __forceinline__ Value warp_sum(Value value, int lanes = kWarp) {
  struct Words {
    uint32_t items[sizeof(Value) / 4];
  };
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    Words words = bit_cast<Words>(value);
    for (uint32_t& word : words.items) word = __shfl_down_sync(0xffffffff, word, distance);
    value = value + bit_cast<Value>(words);
  }
  return value;
}

// Thread 0 gets the sum. Every thread of the block must call it, and at most once in a kernel:
// no barrier protects the shared array from a second call.
template <class Value>
__device__ __forceinline__ Value block_sum(Value value) {
  __shared__ Value warp_sums[kThreads / kWarp];
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = value + warp_sums[warp];
  }
  return value;
}

// One block adds the partial sums of an earlier launch, and calls job.finish(total).
template <class Value, class Job>
__global__ void __launch_bounds__(kThreads)
    finish_sum(const Value* partials, int64_t count, const __grid_constant__ Job job) {
  Value sum{};
  for (int64_t i = threadIdx.x; i < count; i += kThreads) sum = sum + partials[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) job.finish(sum);
}

// A warp adds each column of the partial sums of an earlier launch, and calls
// job.finish_column(column, total). Partial converts to Total, which is more precise.
template <class Total, class Partial, class Job>
__global__ void __launch_bounds__(kThreads)
    finish_columns_kernel(const Partial* partials, int rows, int64_t row_stride, int64_t columns,
                          const __grid_constant__ Job job) {
  const int64_t column = thread_in_grid() / kWarp;
  if (column >= columns) return;
  Total sum{};
  for (int row = threadIdx.x % kWarp; row < rows; row += kWarp) {
    sum = sum + Total(partials[row * row_stride + column]);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarp == 0) job.finish_column(column, sum);
}

template <class Total, class Partial, class Job>
void finish_columns(const Partial* partials, int rows, int64_t row_stride, int64_t columns,
                    const Job& job, const Context& context) {
  if (columns == 0) return;
  launch(finish_columns_kernel<Total, Partial, Job>, {int(ceil_div(columns, kThreads / kWarp))},
         context, partials, rows, row_stride, columns, job);
}

}  // namespace catfast::CATFAST_TARGET
