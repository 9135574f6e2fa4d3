// What the dense and the sparse linear layer share on the CPU.
#pragma once

#include "cpu/bce.h"
#include "cpu/parallel.h"
#include "jobs/linear_bce.h"

namespace catfast::CATFAST_TARGET {

template <class T>
class RowLosses {
 public:
  explicit RowLosses(const LinearBceJob& job) : job_(job), tiles_(job.loss, job.weight_grad.data) {}

  // Turns a tile's dot products into logits, and adds its rows to `total`. Returns the gradients by
  // the logits, if the job has a use for them.
  const T* add(T* dots, int64_t first, int rows, LinearBceTotal& total) {
    const T scale = T(job_.input_scale), bias = T(job_.bias.get_or(0));
    CATFAST_HOT_LOOP
    for (int i = 0; i < rows; ++i) dots[i] = dots[i] * scale + bias;
    total.loss = total.loss + tiles_.run(dots, first, rows);
    if (!job_.weight_grad.data) return nullptr;
    const T* grad = tiles_.grad(first);
    total.bias_grad += tile_sum(rows, [&](int i) { return grad[i]; });
    return grad;
  }

 private:
  const LinearBceJob& job_;
  BceTiles<T> tiles_;
};

// The gradient by the weights, from that of each block of rows.
template <class Sum, class T, class Partial = T>
void add_blocks(const LinearBceJob& job, const Partial* partials, int64_t blocks, int64_t stride) {
  const int64_t grain = ceil_div(1 << 17, blocks * kTile);
  parallel_for(ceil_div(job.columns, kTile), grain, [&](int64_t begin, int64_t end) {
    const Sum factor = Sum(job.column_factor());
    for (int64_t first = begin * kTile; first < end * kTile; first += kTile) {
      const int count = at_most<int64_t>(job.columns - first, kTile);
      Sum sums[kTile];
      convert_run(sums, partials + first, count);
      for (int64_t block = 1; block < blocks; ++block) {
        add_run(sums, partials + block * stride + first, count);
      }
      T* out = static_cast<T*>(job.weight_grad.data) + first;
      CATFAST_HOT_LOOP
      for (int i = 0; i < count; ++i) out[i] = T(sums[i] * factor);
    }
  });
}

}  // namespace catfast::CATFAST_TARGET
