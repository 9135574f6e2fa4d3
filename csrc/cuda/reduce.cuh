// Sums in a fixed order: over a warp, over a block, and over the blocks in a second launch.
#pragma once

#include "cuda/launch.cuh"

namespace catfast::CATFAST_TARGET {

// Value is a number or a struct of numbers, with operator+. Within each run of `lanes` lanes, each
// of the first `sums` gets the sum of the lanes a multiple of `sums` from it. Both are powers of
// two. Every thread of the warp must call it.
template <class Value>
__device__ __forceinline__ Value warp_sum(Value value, int lanes = kWarp, int sums = 1) {
  struct Words {
    uint32_t items[sizeof(Value) / 4];
  };
  for (int distance = lanes / 2; distance >= sums; distance /= 2) {
    Words words = bit_cast<Words>(value);
    for (uint32_t& word : words.items) word = __shfl_down_sync(0xffffffff, word, distance);
    value = value + bit_cast<Value>(words);
  }
  return value;
}

// As warp_sum, over the block: thread 0 gets the sum, or the first `sums` threads one each. Every
// thread must call it, and at most once in a kernel: no barrier protects the shared array from a
// second call.
template <int kMostSums = 1, class Value>
__device__ __forceinline__ Value block_sum(Value value, int sums = 1) {
  __shared__ Value warp_sums[kThreads / kWarp][kMostSums];
  const int lane = threadIdx.x % kWarp;
  value = warp_sum(value, kWarp, sums);
  if (lane < sums) warp_sums[threadIdx.x / kWarp][lane] = value;
  __syncthreads();
  if (int(threadIdx.x) < sums) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value = value + warp_sums[warp][lane];
  }
  return value;
}

// Ends a kernel's sum: a lone block finishes the job, and others leave theirs for finish_sum.
template <class Value, class Job>
__device__ __forceinline__ void hand_in(Value value, Value* partials, const Job& job) {
  value = block_sum(value);
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) return job.finish(value);
  partials[blockIdx.x] = value;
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

// Launches a kernel whose last argument is for hand_in, and adds up its blocks if `sums`.
template <class Value, class Kernel, class Job, class... Arguments>
void launch_and_sum(Kernel kernel, int blocks, bool sums, Context& context, const Job& job,
                    const Arguments&... arguments) {
  Value* partials = sums && blocks > 1 ? context.scratch<Value>(blocks) : nullptr;
  launch(kernel, {blocks}, context, job, arguments..., partials);
  if (partials) launch(finish_sum<Value, Job>, {1}, context, partials, blocks, job);
}

}  // namespace catfast::CATFAST_TARGET
