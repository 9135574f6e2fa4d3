// Linear layer, loss and gradient of a CSR matrix on the CPU. As for a dense one, a few rows at a
// time are checked, multiplied and added to the gradient while they are in the cache.
#include "jobs/sparse_linear_bce.h"

#include "cpu/linear_bce.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int kTileEntries = 2048;
constexpr int kRowCost = 16;  // in entries

// Each block of rows has a gradient of its own, so it must have several entries for each column.
// The number follows from the shape alone, so that the result does not depend on the threads.
int64_t block_count(int64_t work, int64_t columns) {
  if (work < (1 << 15) + columns) return 1;
  return at_least<int64_t>(at_most<int64_t>(work / ((1 << 16) + 8 * columns), 64) / 2 * 2, 2);
}

template <class Index>
bool never_fall(const Index* starts, int64_t rows) {
  Index falls = 0;
#pragma omp simd reduction(| : falls)
  for (int64_t i = 0; i < rows; ++i) falls |= starts[i + 1] < starts[i];
  return !falls;
}

template <class Index>
bool all_below(const Index* columns, int64_t count, int64_t limit) {
  using Bits = std::make_unsigned_t<Index>;
  // The sign bit is set by a negative column, and by one past the last.
  const Bits last = at_most<uint64_t>(limit - 1, ~Bits(0) >> 1);
  Bits signs = 0;
#pragma omp simd reduction(| : signs)
  for (int64_t i = 0; i < count; ++i) signs |= Bits(columns[i]) | (last - Bits(columns[i]));
  return Index(signs) >= 0;
}

template <class Element>
CATFAST_INLINE void prefetch_next_tile(const Element* element) {
  // As a number, since the address may lie past the end.
  __builtin_prefetch(
      reinterpret_cast<void*>(uintptr_t(element) + 2 * kTileEntries * sizeof(Element)), 0, 2);
}

template <class Stored, class T, class Index>
class Pass {
 public:
  explicit Pass(const SparseLinearBceJob& job)
      : layer_(job.layer),
        starts_(static_cast<const Index*>(job.row_starts)),
        columns_(static_cast<const Index*>(job.columns)),
        values_(static_cast<const Stored*>(layer_.input)),
        losses_(layer_) {}

  // Returns whether all the columns exist.
  bool run(int64_t begin, int64_t end, double* weight_grad, LinearBceTotal& total) {
    total = {};
    if (weight_grad) memset(weight_grad, 0, layer_.columns * sizeof(double));
    for (int64_t first = begin, rows; first < end; first += rows) {
      const Index* starts = starts_ + first;
      const int64_t most = at_most<int64_t>(end - first, kTile);
      // The loss is fastest on whole vectors.
      for (rows = 16; rows < most && starts[rows] - starts[0] < kTileEntries;) rows += 16;
      rows = at_most(rows, most);
      if (!all_below(columns_ + starts[0], starts[rows] - starts[0], layer_.columns)) return false;
      for (int i = 0; i < rows; ++i) dots_[i] = dot(starts[i], starts[i + 1]);
      const T* grad = losses_.add(dots_, first, rows, total);
      if (!weight_grad) continue;
      for (int i = 0; i < rows; ++i) add_scaled(starts[i], starts[i + 1], grad[i], weight_grad);
    }
    return true;
  }

 private:
  // Gather instructions, and vector loops over gathered copies, are no faster than this.
  CATFAST_INLINE T dot(int64_t entry, int64_t end) const {
    const T* weight = static_cast<const T*>(layer_.weight.data);
    const auto term = [&](int64_t k) { return convert<T>(values_[k]) * weight[columns_[k]]; };
    double sum = 0;
    for (; entry + 4 <= end; entry += 4) {
      prefetch_next_tile(values_ + entry);
      prefetch_next_tile(columns_ + entry);
      sum += (term(entry) + term(entry + 1)) + (term(entry + 2) + term(entry + 3));
    }
    for (; entry < end; ++entry) sum += term(entry);
    return T(sum);
  }

  // In double, since a common column's sum is as long as the block.
  CATFAST_INLINE void add_scaled(int64_t entry, int64_t end, double factor, double* sums) const {
    for (; entry < end; ++entry) sums[columns_[entry]] += factor * convert<T>(values_[entry]);
  }

  const LinearBceJob& layer_;
  const Index *const starts_, *const columns_;
  const Stored* const values_;
  RowLosses<T> losses_;
  alignas(64) T dots_[kTile];
};

// Returns whether the matrix is well formed.
template <class Stored, class T, class Index>
bool run(const SparseLinearBceJob& job, Context& context) {
  const LinearBceJob& layer = job.layer;
  const auto* starts = static_cast<const Index*>(job.row_starts);
  const int64_t rows = layer.loss.size, work = job.entries + kRowCost * rows;
  if (!job.rows_cover_entries<Index>() || !never_fall(starts, rows)) return false;

  const int64_t blocks = block_count(work, layer.columns), stride = ceil_div(layer.columns, 8) * 8;
  double* partials = layer.weight_grad.data ? context.scratch<double>(blocks * stride) : nullptr;
  auto* totals = context.scratch<LinearBceTotal>(blocks);
  bool* sound = context.scratch<bool>(blocks);
  const auto start_of = [&](int64_t block) {
    int64_t low = 0;
    for (int64_t high = rows; low < high;) {
      const int64_t middle = (low + high) / 2;
      starts[middle] + kRowCost* middle < work* block / blocks ? low = middle + 1 : high = middle;
    }
    return low;
  };
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    Pass<Stored, T, Index> pass(job);
    for (int64_t block = begin; block < end; ++block) {
      double* own = partials ? partials + block * stride : nullptr;
      LinearBceTotal total;
      sound[block] = pass.run(start_of(block), start_of(block + 1), own, total);
      totals[block] = total;
    }
  });
  if (memchr(sound, false, blocks)) return false;
  if (layer.loss.reduced.data) layer.finish(pairwise_sum(totals, blocks));
  if (partials) add_blocks<double, T>(layer, partials, blocks, stride);
  return true;
}

void fill_with_nan(const Buffer& buffer, int64_t count) {
  for (int64_t i = 0; buffer.data && i < count; ++i) buffer.set(NAN, i);
}

}  // namespace

void sparse_linear_bce(const SparseLinearBceJob& job, Context& context) {
  job.with_types([&](auto stored, auto wide, auto index) {
    job.finish(!run<decltype(stored), decltype(wide), decltype(index)>(job, context));
  });
  if (!*job.malformed) return;
  const LinearBceJob& layer = job.layer;
  fill_with_nan(layer.loss.reduced, 1);
  fill_with_nan(layer.loss.losses, layer.loss.size);
  fill_with_nan(layer.loss.grad, layer.loss.size);
  fill_with_nan(layer.weight_grad, layer.columns);
  fill_with_nan(layer.bias_grad, 1);
}

}  // namespace catfast::CATFAST_TARGET
