// Max pool, batch norm and ReLU on the GPU. A thread keeps to one pack of channels and strides over
// the pooled pixels, so that its sums and its normalisation stay in registers.
#include "cuda/columns.cuh"
#include "jobs/pool_norm.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Threads side by side along the channels. More packs than that go to further layers of the grid.
template <int N>
CATFAST_INLINE int lane_count(const PoolNormLayer& layer) {
  return int(at_most<int64_t>(layer.channels / N, kThreads));
}

template <class Stored, int N>
struct Thread {
  using T = Wide<Stored>;
  using Values = Pack<T, N>;

  const PoolNormLayer& layer;
  const int lanes = lane_count<N>(layer), slices = kThreads / lanes, slice = threadIdx.x / lanes;
  const int64_t block_channel = int64_t(blockIdx.y) * lanes * N;
  const int64_t channel = block_channel + threadIdx.x % lanes * N;
  const bool active = slice < slices && channel < layer.channels;

  // use(pixel, at, load(pixel, at)), where `at` is the offset in the pooled arrays.
  template <int kInFlight, class Load, class Use>
  __device__ __forceinline__ void for_pixels(const Load& load, const Use& use) const {
    const auto at = [&](int64_t pixel) { return pixel * layer.channels + channel; };
    // Unpacked channels are rare, and not worth the longer code.
    in_flight<N == 1 ? 1 : kInFlight>(
        int64_t(blockIdx.x) * slices + slice, active ? layer.pixels() : 0,
        int64_t(gridDim.x) * slices, [&](int64_t pixel) { return load(pixel, at(pixel)); },
        [&](int64_t pixel, const auto& loaded) { use(pixel, at(pixel), loaded); });
  }

  struct Window {
    int64_t row, column, offset;
  };

  __device__ __forceinline__ Window window(int64_t pixel) const {
    // A GPU divides 32-bit numbers several times faster than 64-bit ones.
    const bool small = layer.pixels() >> 32 == 0;
    const int64_t across = layer.width / 2;
    const int64_t row = small ? uint32_t(pixel) / uint32_t(across) : pixel / across;
    const int64_t column = pixel - row * across;
    const int64_t start = small ? layer.input_offset(uint32_t(row)) : layer.input_offset(row);
    return {row, column, start + 2 * column * layer.channels + channel};
  }

  __device__ __forceinline__ int64_t corner_offset(int corner) const {
    return (corner / 2 * layer.width + corner % 2) * layer.channels;
  }

  static __device__ __forceinline__ void store(const Values& values, void* data, int64_t at) {
    values.template as<Stored>().store(data, at);
  }

  // value(channel) for each of the thread's channels.
  template <class Value, class Item>
  __device__ __forceinline__ void per_channel(Item (&items)[N], const Value& value) const {
#pragma unroll
    for (int i = 0; i < N; ++i) items[i] = active ? value(channel + i) : Item{};
  }

  // Adds the block's slices into its row of `partials`. Every thread of the block must call it.
  __device__ __forceinline__ void share(const ChannelSums<T> (&sums)[N],
                                        ChannelSums<T>* partials) const {
    __shared__ ChannelSums<T> shared[kThreads * N];
#pragma unroll
    for (int i = 0; i < N; ++i) shared[threadIdx.x * N + i] = sums[i];
    __syncthreads();
    const int width = lanes * N;
    for (int i = threadIdx.x; i < width && block_channel + i < layer.channels; i += kThreads) {
      ChannelSums<T> sum{};
      for (int from = 0; from < slices; ++from) sum = sum + shared[from * width + i];
      partials[blockIdx.x * layer.channels + block_channel + i] = sum;
    }
  }
};

template <class T>
__device__ __noinline__ Norm<T> norm_of(const PoolNormLayer& layer, int64_t channel) {
  return layer.norm<T>(channel);
}

// In training this gathers the statistics; in evaluation it also writes the output.
template <class Stored, int N, bool kTraining, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads)
    pool_kernel(const __grid_constant__ PoolNormJob job, ChannelSums<T>* partials) {
  const Thread<Stored, N> thread{job};
  T shifts[N];
  Norm<T> norms[N];
  ChannelSums<T> sums[N] = {};
  if constexpr (kTraining)
    thread.per_channel(shifts, [&](int64_t c) { return job.shift<Stored>(c); });
  if constexpr (!kTraining)
    thread.per_channel(norms, [&](int64_t c) { return norm_of<T>(job, c); });
  using Loaded = Pack<Pack<Stored, N>, 4>;
  const auto load = [&](int64_t pixel, int64_t) {
    const int64_t start = thread.window(pixel).offset;
    Loaded loaded;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      loaded[k] = Pack<Stored, N>::fetch(job.input, start + thread.corner_offset(k));
    }
    return loaded;
  };
  thread.template for_pixels<1>(load, [&](int64_t, int64_t at, const Loaded& loaded) {
    Pack<T, N> window[4], pooled, output;
    Pack<uint8_t, N> corners;
#pragma unroll
    for (int k = 0; k < 4; ++k) window[k] = loaded[k].template as<T>();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Winner<T> winner = max_pool(window[0][i], window[1][i], window[2][i], window[3][i]);
      pooled[i] = winner.value;
      corners[i] = uint8_t(winner.corner);
      if constexpr (kTraining) sums[i] = sums[i] + moment_terms(winner.value, shifts[i]);
      if constexpr (!kTraining) output[i] = norms[i].output(winner.value);
    }
    if constexpr (!kTraining) thread.store(output, job.output, at);
    if (!job.pooled) return;
    thread.store(pooled, job.pooled, at);
    corners.store(job.corners, at);
  });
  if constexpr (kTraining) thread.share(sums, partials);
}

template <class Stored, int N, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads)
    normalise_kernel(const __grid_constant__ PoolNormJob job) {
  const Thread<Stored, N> thread{job};
  Norm<T> norms[N];
  thread.per_channel(norms, [&](int64_t c) { return norm_of<T>(job, c); });
  const auto load = [&](int64_t, int64_t at) { return Pack<Stored, N>::fetch(job.pooled, at); };
  thread.template for_pixels<4>(load, [&](int64_t, int64_t at, const auto& pooled) {
    auto values = pooled.template as<T>();
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = norms[i].output(values[i]);
    thread.store(values, job.output, at);
  });
}

// What the backward pass reads of a pixel. A kernel that ignores the corners does not load them.
template <class Stored, int N>
struct Arriving {
  Pack<Stored, N> pooled, grad;
  Pack<uint8_t, N> corners;

  static __device__ __forceinline__ Arriving fetch(const PoolNormBackwardJob& job, int64_t at) {
    return {Pack<Stored, N>::fetch(job.pooled, at), Pack<Stored, N>::fetch(job.output_grad, at),
            Pack<uint8_t, N>::load(job.corners, at)};
  }
};

template <class Stored, int N, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    grad_sums_kernel(const __grid_constant__ PoolNormBackwardJob job, ChannelSums<T>* partials) {
  const Thread<Stored, N> thread{job};
  Norm<T> norms[N];
  ChannelSums<T> sums[N] = {};
  thread.per_channel(norms, [&](int64_t c) { return norm_of<T>(job, c); });
  const auto load = [&](int64_t, int64_t at) { return Arriving<Stored, N>::fetch(job, at); };
  thread.template for_pixels<2>(load, [&](int64_t, int64_t, const auto& loaded) {
    const auto pooled = loaded.pooled.template as<T>(), grad = loaded.grad.template as<T>();
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = sums[i] + norms[i].grad_terms(pooled[i], grad[i]);
  });
  thread.share(sums, partials);
}

template <class Stored, int N, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads)
    unpool_kernel(const __grid_constant__ PoolNormBackwardJob job) {
  const Thread<Stored, N> thread{job};
  Norm<T> norms[N];
  ChannelSums<T> drifts[N];
  thread.per_channel(norms, [&](int64_t c) { return norm_of<T>(job, c); });
  thread.per_channel(drifts, [&](int64_t c) { return job.drift<T>(c); });
  const auto load = [&](int64_t, int64_t at) { return Arriving<Stored, N>::fetch(job, at); };
  // One pixel at a time: most of the traffic is stores, which nothing waits for.
  thread.template for_pixels<1>(load, [&](int64_t pixel, int64_t, const auto& loaded) {
    auto grad = loaded.grad.template as<T>();
    const auto pooled = loaded.pooled.template as<T>();
#pragma unroll
    for (int i = 0; i < N; ++i) grad[i] = norms[i].pooled_grad(pooled[i], grad[i], drifts[i]);
    const auto window = thread.window(pixel);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      Pack<T, N> routed;
#pragma unroll
      for (int i = 0; i < N; ++i) routed[i] = loaded.corners[i] == k ? grad[i] : 0;
      thread.store(routed, job.input_grad, window.offset + thread.corner_offset(k));
    }
    // An odd size leaves a last column or row outside every window; its neighbours clear it.
    const int across = 2 + (job.width % 2 && window.column == job.width / 2 - 1);
    const int down = 2 + (job.height % 2 && (window.row + 1) % (job.height / 2) == 0);
    if (across + down == 4) return;
    for (int y = 0; y < down; ++y) {
      for (int x = y < 2 ? 2 : 0; x < across; ++x) {
        Pack<Stored, N>{}.store(job.input_grad, window.offset + (y * job.width + x) * job.channels);
      }
    }
  });
}

template <int N, class Kernel>
Grid grid_for(Kernel kernel, const PoolNormLayer& layer) {
  const int lanes = lane_count<N>(layer), layers = int(ceil_div(layer.channels / N, lanes));
  const int blocks = resident_blocks(kernel, ceil_div(layer.pixels(), kThreads / lanes) * layers);
  return {int(ceil_div(blocks, layers)), kThreads, layers};
}

// Runs a kernel that leaves a row of sums for each block, and then job.finish_column.
template <int N, class Job, class T>
void sum_channels(void (*kernel)(Job, ChannelSums<T>*), const Job& job, Context& context) {
  const Grid grid = grid_for<N>(kernel, job);
  auto* partials = context.scratch<ChannelSums<T>>(grid.blocks * job.channels);
  launch(kernel, grid, context, job, partials);
  finish_columns<ChannelSums<double>>(partials, grid.blocks, job.channels, job.channels, job,
                                      context);
}

template <class Stored, int N>
void run(const PoolNormJob& job, Context& context) {
  if (job.training) {
    sum_channels<N>(pool_kernel<Stored, N, true>, job, context);
    const auto kernel = normalise_kernel<Stored, N>;
    return launch(kernel, grid_for<N>(kernel, job), context, job);
  }
  ChannelSums<Wide<Stored>>* no_sums = nullptr;
  finish_columns<ChannelSums<double>>(no_sums, 0, 0, job.channels, job, context);
  const auto kernel = pool_kernel<Stored, N, false>;
  launch(kernel, grid_for<N>(kernel, job), context, job, no_sums);
}

template <class Stored, int N>
void run(const PoolNormBackwardJob& job, Context& context) {
  sum_channels<N>(grad_sums_kernel<Stored, N>, job, context);
  const auto kernel = unpool_kernel<Stored, N>;
  launch(kernel, grid_for<N>(kernel, job), context, job);
}

template <class Job>
void run_packed_if(bool packed, const Job& job, Context& context) {
  with_floating(job.dtype, [&](auto zero) {
    using Stored = decltype(zero);
    // float64 is for checking gradients, and not worth a second set of kernels.
    constexpr int N = std::is_same_v<Stored, double> ? 1 : kPackSize<Stored>;
    packed&& job.channels % N == 0 ? run<Stored, N>(job, context) : run<Stored, 1>(job, context);
  });
}

}  // namespace

void pool_norm(const PoolNormJob& job, Context& context) {
  run_packed_if(aligned(job.input, job.output, job.pooled, job.corners), job, context);
}

void pool_norm_backward(const PoolNormBackwardJob& job, Context& context) {
  run_packed_if(aligned(job.output_grad, job.input_grad, job.pooled, job.corners), job, context);
}

}  // namespace catfast::CATFAST_TARGET
