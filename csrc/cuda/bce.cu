// The loss on the GPU: one launch, and a second to add the blocks' sums when there are several.
#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "jobs/bce.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Up to this size one block does a whole reduction sooner than a second launch would start.
constexpr int64_t kOneBlockSize = 4096;

template <class T, int N, BceLevel kLevel>
__global__ void __launch_bounds__(kThreads)
    bce_kernel(const __grid_constant__ BceJob job, BceTotal* partials) {
  if (job.is_done()) return;
  const Bce<T, kLevel> formula(job.options);
  const T scale = T(job.grad_scale());
  BceTotal total{};
  for (int64_t first = thread_in_grid() * N; first < job.size; first += threads_in_grid() * N) {
    const int count = int(at_most<int64_t>(job.size - first, N));
    const auto input = read<T, N>(job.input, first, count);
    const auto target = read<T, N>(job.target, first, count);
    const auto pos_weight = read<T, N>(job.pos_weight, first, count);
    auto weight = Pack<T, N>::filled(1), upstream = weight;
    if constexpr (kLevel != BceLevel::kPlain) {
      weight = read<T, N>(job.weight, first, count);
      if (job.upstream.rank > 0) upstream = read<T, N>(job.upstream, first, count);
    }
    Pack<T, N> losses, grad;
    T loss = 0, counted = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const BceTerm<T> term = formula(input[i], target[i], pos_weight[i], weight[i]);
      losses[i] = term.loss;
      grad[i] = term.derivative * (scale * upstream[i]);
      loss += i < count ? term.loss : 0;
      counted += i < count ? term.counted : 0;
    }
    // Double once a pack: most GPUs are slow at it.
    total.loss += loss;
    if constexpr (kLevel != BceLevel::kPlain) total.count += counted;
    write(job.losses, first, count, losses);
    write(job.grad, first, count, grad);
  }
  if (!job.reduced.data) return;
  total = block_sum(total);
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) return job.finish(total);
  partials[blockIdx.x] = total;
}

template <class T, int N, BceLevel kLevel>
void run(const BceJob& job, Context& context) {
  const auto kernel = bce_kernel<T, N, kLevel>;
  const bool one_block = job.reduced.data && job.size <= kOneBlockSize;
  const int blocks = one_block ? 1 : resident_blocks(kernel, ceil_div(job.size, kThreads * N));
  BceTotal* partials = job.reduced.data && blocks > 1 ? context.scratch<BceTotal>(blocks) : nullptr;
  launch(kernel, {blocks}, context, job, partials);
  if (partials) launch(finish_sum<BceTotal, BceJob>, {1}, context, partials, blocks, job);
}

}  // namespace

// Only the combinations that gain from a kernel of their own have one: each costs compile time
// for every architecture.
void bce(const BceJob& job, Context& context) {
  const BceLevel level = job.level();
  if (job.in_double) return run<double, 2, BceLevel::kFull>(job, context);
  if (level == BceLevel::kFull) return run<float, 4, BceLevel::kFull>(job, context);
  if (level == BceLevel::kWeighted) return run<float, 4, BceLevel::kWeighted>(job, context);
  if (is_narrow(job.input.dtype)) return run<float, 8, BceLevel::kPlain>(job, context);
  run<float, 4, BceLevel::kPlain>(job, context);
}

}  // namespace catfast::CATFAST_TARGET
