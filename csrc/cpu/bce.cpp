// The loss on the CPU: a vector loop over tiles, and a sum over fixed blocks of them.
#include "jobs/bce.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int64_t kBlock = 8 * kTile;

template <class T>
struct Tile {
  int count;
  const T *input, *target, *pos_weight, *weight, *upstream;
  T *losses, *grad;
};

// Returns how many targets counted.
template <class T, BceLevel kLevel, bool kLoss, bool kGrad>
__attribute__((noinline)) T compute(const Tile<T> tile, const BceOptions& options, const T scale) {
  const Bce<T, kLevel> formula(options);
  constexpr bool kPlain = kLevel == BceLevel::kPlain;
  T counted = 0;
#pragma omp simd reduction(+ : counted)
  for (int i = 0; i < tile.count; ++i) {
    const auto [loss, derivative, counts] =
        formula(tile.input[i], tile.target[i], tile.pos_weight[i], kPlain ? 1 : tile.weight[i]);
    if constexpr (kLoss) tile.losses[i] = loss;
    if constexpr (kGrad) tile.grad[i] = derivative * (kPlain ? scale : scale * tile.upstream[i]);
    if constexpr (kLoss && !kPlain) counted += counts;
  }
  return counted;
}

template <class T, BceLevel kLevel>
auto choose_outputs(const BceJob& job) {
  if (!job.grad.data) return compute<T, kLevel, true, false>;
  return job.reduced.data ? compute<T, kLevel, true, true> : compute<T, kLevel, false, true>;
}

template <class T>
auto choose_loop(const BceJob& job) {
  if (job.level() == BceLevel::kPlain) return choose_outputs<T, BceLevel::kPlain>(job);
  if (job.level() == BceLevel::kWeighted) return choose_outputs<T, BceLevel::kWeighted>(job);
  return choose_outputs<T, BceLevel::kFull>(job);
}

template <class T>
void run_blocks(const BceJob& job, int64_t begin, int64_t end, BceTotal* totals) {
  const auto loop = choose_loop<T>(job);
  const T scale = T(job.grad_scale());
  const bool plain = job.level() == BceLevel::kPlain;
  const Operand one;
  TileReader<T> input(job.input, job.size), target(job.target, job.size);
  TileReader<T> pos_weight(job.pos_weight, job.size), weight(job.weight, plain ? 0 : job.size);
  TileReader<T> upstream(job.upstream.rank > 0 ? job.upstream : one, plain ? 0 : job.size);
  TileWriter<T> losses(job.losses), grad(job.grad);

  for (int64_t block = begin; block < end; ++block) {
    BceTotal total{};
    const int64_t stop = at_most((block + 1) * kBlock, job.size);
    for (int64_t first = block * kBlock; first < stop; first += kTile) {
      const int count = at_most<int64_t>(stop - first, kTile);
      const Tile<T> tile{count,
                         input.read(first, count),
                         target.read(first, count),
                         pos_weight.read(first, count),
                         plain ? nullptr : weight.read(first, count),
                         plain ? nullptr : upstream.read(first, count),
                         losses.place(first),
                         grad.place(first)};
      total.count += loop(tile, job.options, scale);
      if (totals) total.loss += tile_sum(count, [&](int i) { return tile.losses[i]; });
      losses.commit(first, count);
      grad.commit(first, count);
    }
    if (totals) totals[block] = total;
  }
}

}  // namespace

void bce(const BceJob& job, Context& context) {
  if (job.is_done()) return;
  const int64_t blocks = ceil_div(job.size, kBlock);
  BceTotal* totals = job.reduced.data ? context.scratch<BceTotal>(blocks) : nullptr;
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    (job.in_double ? run_blocks<double> : run_blocks<float>)(job, begin, end, totals);
  });
  if (totals) job.finish(pairwise_sum(totals, blocks));
}

}  // namespace catfast::CATFAST_TARGET
