// The loss on the CPU: a vector loop over tiles, and a sum over fixed blocks of them.
#include "cpu/bce.h"

#include "cpu/parallel.h"
#include "cpu/vector.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

template <class T>
struct BceTiles<T>::Tile {
  int count;
  bool is_summed;
  const T *input, *target, *pos_weight, *weight, *upstream;
  T *losses, *grad;
};

namespace {

constexpr int64_t kBlock = 8 * kTile;

// Enough to hide the latency of the polynomials; more spill from the registers.
template <class T>
using Batch = Vectors<T, 4>;

template <class T, BceLevel kLevel, bool kLoss = true, bool kGrad = true>
BceTotal compute(const typename BceTiles<T>::Tile tile, const BceOptions& options, const T scale) {
  using V = Batch<T>;
  const Bce<T, kLevel> formula(options);
  constexpr bool kPlain = kLevel == BceLevel::kPlain;
  V counted = 0;
  V::cover(0, tile.count, [&](const auto at) CATFAST_INLINE_LAMBDA {
    const auto [loss, derivative, counts] =
        formula(at.load(tile.input), at.load(tile.target), at.load(tile.pos_weight),
                kPlain ? 1 : at.load(tile.weight));
    if constexpr (kLoss) at.store(loss, tile.losses);
    if constexpr (kGrad) {
      at.store(derivative * (kPlain ? scale : scale * at.load(tile.upstream)), tile.grad);
    }
    if constexpr (kLoss && !kPlain) counted = counted + at.inside(counts);
  });
  if (!kLoss || !tile.is_summed) return {};
  return {tile_sum(tile.count, [&](int i) { return tile.losses[i]; }), counted.sum()};
}

// Without weights, a sum of logarithms is the logarithm of a product, which saves a third of the
// arithmetic. Products are kept less 1, so that small odds keep their precision.
template <class T, bool kGrad>
BceTotal sum_unweighted(const typename BceTiles<T>::Tile tile, const BceOptions&, const T scale) {
  using V = Batch<T>;
  constexpr int kRun = 64 * kLanes<T>;  // each factor is at most 2, and a lane's product must fit
  const auto times = [](const auto& a, const auto& b)
                         CATFAST_INLINE_LAMBDA { return a + b + a * b; };
  double total = 0;
  for (int first = 0; first < tile.count; first += kRun) {
    V product = 0, excess = 0;
    V::cover(first, at_most(first + kRun, tile.count), [&](const auto at) CATFAST_INLINE_LAMBDA {
      const V target = at.load(tile.target);
      const BceParts<V> parts(at.load(tile.input), target, 1 - target);
      product = times(product, at.inside(parts.odds));
      excess = excess + parts.excess();
      if constexpr (kGrad) at.store(parts.derivative() * scale, tile.grad);
    });
    total += double(log1p_positive(product.fold(times)).sum()) + excess.sum();
  }
  return {total, 0};
}

// Only the commonest cases have a loop for each choice of outputs: each costs compile time.
template <class T>
auto choose_loop(const BceJob& job, bool wants_grad) {
  if (job.level() == BceLevel::kFull) return compute<T, BceLevel::kFull>;
  if (job.level() == BceLevel::kWeighted) return compute<T, BceLevel::kWeighted>;
  if (job.reduced.data && !job.pos_weight.data && job.options.pos_weight == 1) {
    return wants_grad ? sum_unweighted<T, true> : sum_unweighted<T, false>;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (!wants_grad) return compute<T, BceLevel::kPlain, true, false>;
    if (!job.reduced.data) return compute<T, BceLevel::kPlain, false, true>;
  }
  return compute<T, BceLevel::kPlain>;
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

// Scales a block of the ready gradient, and says whether that has made it right.
template <class T>
bool rescale_block(const BceJob& job, int64_t block) {
  bool is_right = false;
  job.if_rescales<T>([&](auto zero, const Rescaling<T> rescaling) {
    using Stored = decltype(zero);
    Stored* const grad = static_cast<Stored*>(job.grad.data) + block * kBlock;
    const int count = at_most(job.size - block * kBlock, kBlock);
    int suited = 0;
    CATFAST_HOT_LOOP
    for (int i = 0; i < count; ++i) suited += rescaling.suits(widen(grad[i]));
    CATFAST_HOT_LOOP
    for (int i = 0; i < count; ++i) grad[i] = convert<Stored>(widen(grad[i]) * rescaling.factor);
    is_right = suited == count;
  });
  return is_right;
}

template <class T>
void run_or_amend(const BceJob& job, int64_t begin, int64_t end, BceTotal* totals) {
  // Neighbouring blocks that must be computed share one set-up.
  for (int64_t block = begin; job.amends && block < end; ++block) {
    if (!rescale_block<T>(job, block)) continue;
    if (begin < block) run_blocks<T>(job, begin, block, totals);
    begin = block + 1;
  }
  if (begin < end) run_blocks<T>(job, begin, end, totals);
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
BceTotal BceTiles<T>::run(const T* logits, int64_t first, int count, const T* targets, T* grad) {
  const Tile tile{count,
                  job_.reduced.data != nullptr,
                  logits,
                  targets ? targets : target_.read(first, count),
                  pos_weight_.read(first, count),
                  plain_ ? nullptr : weight_.read(first, count),
                  plain_ ? nullptr : upstream_.read(first, count),
                  losses_.place(first),
                  grad ? grad : grad_.place(first)};
  const BceTotal total = loop_(tile, job_.options, scale_);
  losses_.commit(first, count);
  grad_.commit(first, count);
  return total;
}

template class BceTiles<float>;
template class BceTiles<double>;

void bce(const BceJob& job, Context& context) {
  if (job.is_done()) return;
  const int64_t blocks = ceil_div(job.size, kBlock);
  BceTotal* totals = job.reduced.data ? context.scratch<BceTotal>(blocks) : nullptr;
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    (job.in_double ? run_or_amend<double> : run_or_amend<float>)(job, begin, end, totals);
  });
  if (totals) job.finish(pairwise_sum(totals, blocks));
}

}  // namespace catfast::CATFAST_TARGET
