// The loss on the CPU: a vector loop over tiles, and a sum over fixed blocks of them.
#include "cpu/bce.h"

#include "cpu/parallel.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

template <class T>
struct BceTiles<T>::Tile {
  int count;
  const T *input, *target, *pos_weight, *weight, *upstream;
  T *losses, *grad;
};

namespace {

constexpr int64_t kBlock = 8 * kTile;

// Returns how many targets counted.
template <class T, BceLevel kLevel, bool kLoss, bool kGrad>
T compute(const typename BceTiles<T>::Tile tile, const BceOptions& options, const T scale) {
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
auto choose_outputs(const BceJob& job, bool wants_grad) {
  if (!wants_grad) return compute<T, kLevel, true, false>;
  return job.reduced.data ? compute<T, kLevel, true, true> : compute<T, kLevel, false, true>;
}

template <class T>
auto choose_loop(const BceJob& job, bool wants_grad) {
  const BceLevel level = job.level();
  if (level == BceLevel::kPlain) return choose_outputs<T, BceLevel::kPlain>(job, wants_grad);
  if (level == BceLevel::kWeighted) return choose_outputs<T, BceLevel::kWeighted>(job, wants_grad);
  return choose_outputs<T, BceLevel::kFull>(job, wants_grad);
}

template <class T>
void run_blocks(const BceJob& job, int64_t begin, int64_t end, BceTotal* totals) {
  TileReader<T> input(job.input, job.size);
  BceTiles<T> tiles(job, job.grad.data);
  for (int64_t block = begin; block < end; ++block) {
    BceTotal total{};
    const int64_t stop = at_most((block + 1) * kBlock, job.size);
    for (int64_t first = block * kBlock; first < stop; first += kTile) {
      const int count = at_most<int64_t>(stop - first, kTile);
      total = total + tiles.run(input.read(first, count), first, count);
    }
    if (totals) totals[block] = total;
  }
}

}  // namespace

template <class T>
BceTiles<T>::BceTiles(const BceJob& job, bool wants_grad)
    : job_(job),
      plain_(job.level() == BceLevel::kPlain),
      scale_(T(job.grad_scale())),
      loop_(choose_loop<T>(job, wants_grad)),
      target_(job.target, job.size),
      pos_weight_(job.pos_weight, job.size),
      weight_(job.weight, plain_ ? 0 : job.size),
      upstream_(job.upstream.rank > 0 ? job.upstream : one_, plain_ ? 0 : job.size),
      losses_(job.losses),
      grad_(job.grad) {}

template <class T>
BceTotal BceTiles<T>::run(const T* logits, int64_t first, int count) {
  const Tile tile{count,
                  logits,
                  target_.read(first, count),
                  pos_weight_.read(first, count),
                  plain_ ? nullptr : weight_.read(first, count),
                  plain_ ? nullptr : upstream_.read(first, count),
                  losses_.place(first),
                  grad_.place(first)};
  const double counted = loop_(tile, job_.options, scale_);
  losses_.commit(first, count);
  grad_.commit(first, count);
  if (!job_.reduced.data) return {};
  return {tile_sum(count, [&](int i) { return tile.losses[i]; }), counted};
}

template class BceTiles<float>;
template class BceTiles<double>;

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
