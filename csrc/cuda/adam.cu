// Adam on the GPU, with moments in float or double.
#include "cuda/adam.cuh"
#include "cuda/in_flight.cuh"

namespace catfast::CATFAST_TARGET {
namespace {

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
__device__ __forceinline__ double update(const Prepared<T>& item, Chunk chunk, int begin, int end) {
  using Loaded = Elements<Stored, N>;
  double squares = 0;
  in_flight<kPacks>(
      begin + int(threadIdx.x) * N, end, kThreads * N,
      [&](int i) { return Loaded::load(item.tensor, chunk.begin + i); },
      [&](int i, Loaded loaded) {
        squares += square_sum_of(loaded.grad);
        loaded.update(item.tensor, item.step, chunk.begin + i);
      });
  return squares;
}

template <class Stored, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    adam_kernel(const __grid_constant__ Launched<T> work) {
  update_chunks(work, [](const Prepared<T> item, Chunk chunk) {
    // By the moments' size, so that a warp's accesses to every array leave no gaps.
    constexpr int N = kPackSize<T>;
    const AdamTensor& tensor = item.tensor;
    const bool packed = aligned(tensor.param, tensor.grad, tensor.first, tensor.second, tensor.peak,
                                tensor.residual);
    const int packed_length = packed ? chunk.length / N * N : 0;
    const double squares = update<Stored, N, 2>(item, chunk, 0, packed_length);
    return squares + update<Stored, 1, 1>(item, chunk, packed_length, chunk.length);
  });
}

}  // namespace

void adam(const AdamJob& given, Context& context) {
  AdamJob job = given;
  launch_for(Dtype::kFloat32, adam_kernel<float>, job, context);
  launch_for(Dtype::kFloat64, adam_kernel<double>, job, context);
  launch_for(Dtype::kBFloat16, adam_kernel<BFloat16>, job, context);
  launch_for(Dtype::kFloat16, adam_kernel<Float16>, job, context);
}

}  // namespace catfast::CATFAST_TARGET
