// Linear layer, loss and gradient on the CPU. A few rows at a time give their logits, their losses
// and their share of the gradient while they are in the cache, so memory is read once.
#include "cpu/linear_bce.h"

#include "cpu/lines.h"
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Each block of rows has a gradient of its own. Their number follows from the shape alone, so that
// the result does not depend on the threads: enough to share out and to keep float sums short, but
// few enough that adding them up costs little.
int64_t block_count(int64_t rows, int64_t columns) {
  const int64_t work = rows * (columns + 32);
  if (work < (1 << 16) || rows < 4) return 1;
  const int64_t wanted = at_most<int64_t>(at_most(rows / 16, work >> 19), 64);
  return at_least<int64_t>(at_least(wanted, rows / 4096) / 2 * 2, 2);
}

template <class Stored, class T>
class Pass {
 public:
  explicit Pass(const LinearBceJob& job)
      : job_(job),
        by_rows_(job.column_stride == 1),
        // Prefetching pays only for what the last-level cache does not already hold.
        prefetch_(job.loss.size * job.columns * sizeof(Stored) > (16 << 20)),
        losses_(job) {
    const int64_t row_bytes = at_least<int64_t>(job.columns, 1) * sizeof(Stored);
    // In column order a tile's rows are a run in each column, which must be long to stream well.
    const int64_t fitting = by_rows_ ? at_least<int64_t>((16 << 10) / row_bytes / 16 * 16, 8)
                                     : at_least<int64_t>((256 << 10) / row_bytes / 64 * 64, 64);
    tile_rows_ = at_most<int64_t>(fitting, kTile);
  }

  LinearBceTotal run(int64_t begin, int64_t end, T* weight_grad, T* column_dots) {
    LinearBceTotal total{};
    if (weight_grad) memset(weight_grad, 0, job_.columns * sizeof(T));
    for (int64_t first = begin; first < end; first += tile_rows_) {
      const int rows = at_most(end - first, tile_rows_);
      const auto* data = static_cast<const Stored*>(job_.input) + first * job_.row_stride;
      const int64_t ahead = rows * job_.row_stride;
      const auto lines =
          by_rows_ ? Lines<Stored, T>{data, rows, job_.columns, job_.row_stride, ahead}
                   : Lines<Stored, T>{data, job_.columns, rows, job_.column_stride, ahead};
      find_dots(lines, rows);
      const T* grad = losses_.add(dots_, first, rows, total);
      if (!weight_grad) continue;
      if (by_rows_) {
        lines.add_scaled(grad, weight_grad, prefetch_);
      } else {
        lines.dot(grad, column_dots, prefetch_);
        add_run(weight_grad, column_dots, job_.columns);
      }
    }
    return total;
  }

 private:
  void find_dots(const Lines<Stored, T>& lines, int rows) {
    const T* weight = static_cast<const T*>(job_.weight.data);
    if (by_rows_) {
      lines.dot(weight, dots_, false);
    } else {
      memset(dots_, 0, rows * sizeof(T));
      lines.add_scaled(weight, dots_, false);
    }
  }

  const LinearBceJob& job_;
  const bool by_rows_, prefetch_;
  int64_t tile_rows_;
  RowLosses<T> losses_;
  alignas(64) T dots_[kTile];
};

template <class Stored, class T>
void run(const LinearBceJob& job, Context& context) {
  const int64_t rows = job.loss.size, blocks = block_count(rows, job.columns);
  // Whole cache lines, and in column order as many again for one tile's dot products.
  const int64_t padded = ceil_div(job.columns, 16) * 16;
  const int64_t stride = job.column_stride == 1 ? padded : 2 * padded;
  T* partials = job.weight_grad.data ? context.scratch<T>(blocks * stride) : nullptr;
  auto* totals = context.scratch<LinearBceTotal>(blocks);
  const auto start_of = [&](int64_t block) {
    // Rows are read eight at a time.
    const int64_t unit = rows >= 8 * blocks ? 8 : 1;
    return block == blocks ? rows : (rows * block / blocks + unit / 2) / unit * unit;
  };
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    Pass<Stored, T> pass(job);
    for (int64_t block = begin; block < end; ++block) {
      T* own = partials ? partials + block * stride : nullptr;
      totals[block] =
          pass.run(start_of(block), start_of(block + 1), own, own ? own + padded : nullptr);
    }
  });
  if (job.loss.reduced.data) job.finish(pairwise_sum(totals, blocks));
  // A few more terms add no error worth the cost of double.
  if (partials)
    (blocks <= 8 ? add_blocks<T, T> : add_blocks<double, T>)(job, partials, blocks, stride);
}

}  // namespace

void linear_bce(const LinearBceJob& job, Context& context) {
  job.with_types(
      [&](auto stored, auto wide) { run<decltype(stored), decltype(wide)>(job, context); });
}

}  // namespace catfast::CATFAST_TARGET
