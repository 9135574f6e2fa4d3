// What Adam's CUDA kernels share. A small kernel advances the step counts and works out each
// tensor's factors; one launch for each dtype then updates all its tensors. Nothing returns to the
// host.
#pragma once

#include <vector>

#include "cuda/chunks.cuh"
#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "jobs/adam.h"
#include "jobs/square_sum.h"

namespace catfast::CATFAST_TARGET {

struct ListedTensor {
  AdamTensor tensor;
  int64_t first_chunk;
  AdamGroup group;
};

template <class T>
struct Prepared {
  AdamTensor tensor;
  int64_t first_chunk;
  AdamStep<T> step;
};

// One block of one thread for each tensor: threads of a warp that read different arguments would
// take turns.
template <class Job, class T, class List>
__global__ void prepare_kernel(const __grid_constant__ List list,
                               const __grid_constant__ AdamControl control, Prepared<T>* prepared) {
  if (control.skips()) return;
  const ListedTensor& item = list.items[blockIdx.x];
  const float count = *item.tensor.step = Job::next_step(*item.tensor.step);
  prepared[blockIdx.x] = {item.tensor, item.first_chunk, control.step<T>(item.group, count)};
}

template <class T>
struct Launched {
  const Prepared<T>* prepared;
  int64_t count, chunks;
  AdamControl control;
  SquareSums squares;
};

// The block's threads call update(item, chunk) for its chunks. That returns the thread's sum of the
// squares of its gradients.
template <class T, class Update>
__device__ __forceinline__ void update_chunks(const Launched<T>& work, const Update& update) {
  double sum = HUGE_VAL;
  if (!work.control.skips()) {
    sum = 0;
    for (int64_t index = blockIdx.x; index < work.chunks; index += gridDim.x) {
      const Prepared<T>& item = owner_of(index, work.prepared, work.count);
      sum += update(item, Chunk(index - item.first_chunk, item.tensor.size));
    }
  }
  const auto [parts, adds] = work.squares;
  if (!parts) return;
  sum = block_sum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = adds ? parts[blockIdx.x] + sum : sum;
  if (adds || blockIdx.x != 0) return;
  for (int i = gridDim.x + threadIdx.x; i < SquareSums::kCount; i += kThreads) parts[i] = 0;
}

// Launches `kernel` over the job's tensors of this dtype.
template <class Job, class T>
void launch_for(Dtype dtype, void (*kernel)(Launched<T>), Job& job, Context& context) {
  std::vector<ListedTensor> listed;
  int64_t chunks = 0;
  for (int64_t i = 0; i < job.tensor_count; ++i) {
    const AdamTensor& tensor = job.tensors[i];
    if (tensor.dtype != dtype) continue;
    listed.push_back({tensor, chunks, job.groups[tensor.group]});
    chunks += ceil_div(tensor.size, kChunk);
  }
  const int64_t count = listed.size();
  if (count == 0) return;
  auto* prepared = context.scratch<Prepared<T>>(count);
  in_batches(listed.data(), count, [&](const auto& batch, int64_t first) {
    const auto prepare = prepare_kernel<Job, T, std::decay_t<decltype(batch)>>;
    launch(prepare, {batch.count, 1}, context, batch, job.control, prepared + first);
  });
  const int blocks = resident_blocks(kernel, at_most<int64_t>(chunks, SquareSums::kCount));
  launch(kernel, {blocks}, context, Launched<T>{prepared, count, chunks, job.control, job.squares});
  job.squares.adds = true;
}

// Of a thread's few gradients.
template <class Stored, int N>
__device__ __forceinline__ double square_sum_of(const Pack<Stored, N>& grads) {
  return without_overflow<Stored>([&](auto sum) {
    for (Stored grad : grads.items)
      sum += convert<decltype(sum)>(grad) * convert<decltype(sum)>(grad);
    return sum;
  });
}

}  // namespace catfast::CATFAST_TARGET
