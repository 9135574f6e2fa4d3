// The sum of squares over many tensors on the GPU: a sum for each block, then one over those.
#include <vector>

#include "cuda/chunks.cuh"
#include "cuda/in_flight.cuh"
#include "cuda/reduce.cuh"
#include "jobs/square_sum.h"

namespace catfast::CATFAST_TARGET {
namespace {

struct Listed {
  SquareSumTensor tensor;
  int64_t first_chunk;
};

constexpr int kLongList = LongBatch<Listed>::kCapacity;

struct Result {
  double* place;
  __device__ void finish(double sum) const { *place = sum; }
};

template <class Stored, class T>
__device__ __forceinline__ double chunk_sum(const SquareSumTensor& tensor, int64_t index) {
  constexpr int N = kPackSize<Stored>, kPacks = sizeof(Stored) == 2 ? 2 : 4;
  const Chunk chunk(index, tensor.size);
  T sum = 0;
  read_run<N, kPacks, kThreads>(static_cast<const Stored*>(tensor.data) + chunk.begin, chunk.length,
                                [&](int, const auto& pack) {
                                  for (Stored item : pack.items)
                                    sum += convert<T>(item) * convert<T>(item);
                                });
  return sum;
}

template <class List>
__global__ void __launch_bounds__(kThreads, 4)
    square_sum_kernel(const __grid_constant__ List list, double* partials) {
  const Listed& last = list.items[list.count - 1];
  const int64_t end = last.first_chunk + ceil_div(last.tensor.size, kChunk);
  double sum = 0;
  for (int64_t chunk = list.items[0].first_chunk + blockIdx.x; chunk < end; chunk += gridDim.x) {
    const Listed& item = owner_of(chunk, list.items, list.count);
    sum += with_floating(item.tensor.dtype, [&](auto zero) {
      using Stored = decltype(zero);
      return without_overflow<Stored>([&](auto wide) {
        return chunk_sum<Stored, decltype(wide)>(item.tensor, chunk - item.first_chunk);
      });
    });
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

}  // namespace

void square_sum(const SquareSumJob& job, Context& context) {
  std::vector<Listed> listed;
  int64_t chunks = 0;
  for (int64_t i = 0; i < job.tensor_count; ++i) {
    listed.push_back({job.tensors[i], chunks});
    chunks += ceil_div(job.tensors[i].size, kChunk);
  }
  const int blocks = resident_blocks(square_sum_kernel<LongBatch<Listed>>, chunks);
  const int64_t partial_count = blocks * ceil_div(job.tensor_count, kLongList);
  double* partials = context.scratch<double>(partial_count);
  const auto send = [&](const auto& batch, int64_t first) {
    const auto kernel = square_sum_kernel<std::decay_t<decltype(batch)>>;
    launch(kernel, {blocks}, context, batch, partials + first / kLongList * blocks);
  };
  in_batches(listed.data(), job.tensor_count, send);
  launch(finish_sum<double, Result>, {1}, context, partials, partial_count, Result{job.result});
}

}  // namespace catfast::CATFAST_TARGET
