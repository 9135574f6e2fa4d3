// Adam on the GPU. A small kernel advances the step counts and works out each tensor's factors;
// one launch for each dtype then updates all its tensors. Nothing returns to the host.
#include <vector>

#include "cuda/chunks.cuh"
#include "cuda/in_flight.cuh"
#include "jobs/adam.h"

namespace catfast::CATFAST_TARGET {
namespace {

struct Listed {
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
template <class T, class List>
__global__ void prepare_kernel(const __grid_constant__ List list,
                               const __grid_constant__ AdamControl control, Prepared<T>* prepared) {
  if (control.skips()) return;
  const Listed& item = list.items[blockIdx.x];
  const float count = *item.tensor.step += 1;
  prepared[blockIdx.x] = {item.tensor, item.first_chunk, control.step<T>(item.group, count)};
}

// N neighbouring elements of each of a tensor's arrays.
template <class Stored, int N>
struct Elements {
  using T = Wide<Stored>;

  Pack<Stored, N> param, grad;
  Pack<T, N> first, second;
  Pack<int16_t, N> residual;

  static __device__ __forceinline__ Elements load(const AdamTensor& tensor, int64_t at) {
    Elements loaded{Pack<Stored, N>::load(tensor.param, at),
                    Pack<Stored, N>::load(tensor.grad, at),
                    Pack<T, N>::load(tensor.first, at),
                    Pack<T, N>::load(tensor.second, at),
                    {}};
    if constexpr (Residual<Stored>::kUsed) {
      loaded.residual = Pack<int16_t, N>::load(tensor.residual, at);
    }
    return loaded;
  }

  __device__ __forceinline__ void update(const AdamTensor& tensor, const AdamStep<T>& step,
                                         int64_t at) {
    // A peak of zero makes AMSGrad plain Adam, so one kernel serves both.
    auto peak = tensor.peak ? Pack<T, N>::load(tensor.peak, at) : Pack<T, N>::filled(0);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      T exact = widen(param[i]);
      if constexpr (Residual<Stored>::kUsed) exact = Residual<Stored>::join(exact, residual[i]);
      step.template update<true>(exact, widen(grad[i]), first[i], second[i], peak[i]);
      param[i] = convert<Stored>(exact);
      if constexpr (Residual<Stored>::kUsed)
        residual[i] = Residual<Stored>::of(exact, widen(param[i]));
    }
    param.store(tensor.param, at);
    first.store(tensor.first, at);
    second.store(tensor.second, at);
    if (tensor.peak) peak.store(tensor.peak, at);
    if constexpr (Residual<Stored>::kUsed) residual.store(tensor.residual, at);
  }
};

// The block updates elements [begin, end) of the chunk, in packs of N.
template <class Stored, int N, int kPacks, class T>
__device__ __forceinline__ void update(const Prepared<T>& item, Chunk chunk, int begin, int end) {
  using Loaded = Elements<Stored, N>;
  in_flight<kPacks>(
      begin + int(threadIdx.x) * N, end, kThreads * N,
      [&](int i) { return Loaded::load(item.tensor, chunk.begin + i); },
      [&](int i, Loaded loaded) { loaded.update(item.tensor, item.step, chunk.begin + i); });
}

template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    adam_kernel(const Prepared<T>* __restrict__ prepared, int64_t count, int64_t chunks,
                const __grid_constant__ AdamControl control) {
  if (control.skips()) return;
  // By the moments' size, so that a warp's accesses to every array leave no gaps.
  constexpr int N = kPackSize<T>;
  for (int64_t index = blockIdx.x; index < chunks; index += gridDim.x) {
    const Prepared<T> item = owner_of(index, prepared, count);
    const AdamTensor& tensor = item.tensor;
    const Chunk chunk(index - item.first_chunk, tensor.size);
    const bool packed = aligned(tensor.param, tensor.grad, tensor.first, tensor.second, tensor.peak,
                                tensor.residual);
    const int packed_length = packed ? chunk.length / N * N : 0;
    update<Stored, N, 2>(item, chunk, 0, packed_length);
    update<Stored, 1, 1>(item, chunk, packed_length, chunk.length);
  }
}

template <class Stored, class T = Wide<Stored>>
void run(const AdamJob& job, Dtype dtype, Context& context) {
  std::vector<Listed> listed;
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
    const auto kernel = prepare_kernel<T, std::decay_t<decltype(batch)>>;
    launch(kernel, {batch.count, 1}, context, batch, job.control, prepared + first);
  });
  const auto kernel = adam_kernel<Stored>;
  launch(kernel, {resident_blocks(kernel, chunks)}, context, prepared, count, chunks, job.control);
}

}  // namespace

void adam(const AdamJob& job, Context& context) {
  run<float>(job, Dtype::kFloat32, context);
  run<double>(job, Dtype::kFloat64, context);
  run<BFloat16>(job, Dtype::kBFloat16, context);
  run<Float16>(job, Dtype::kFloat16, context);
}

}  // namespace catfast::CATFAST_TARGET
