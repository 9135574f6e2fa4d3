// Sums down the columns of a matrix. A block takes a strip of neighbouring columns, so that its
// reads are coalesced, and its threads lie over that strip in several rows, called slices.
#pragma once

#include "cuda/in_flight.cuh"
#include "cuda/reduce.cuh"

namespace catfast::CATFAST_TARGET {

// The threads across a strip: fewer than a warp where that gives more processors a block, but
// enough to fill the 32-byte sectors in which memory is read.
inline int strip_lanes(int64_t items_in_row, int item_bytes) {
  const int processors = processor_count();
  int lanes = kWarp;
  while (lanes * item_bytes > 32 && ceil_div(items_in_row, lanes) < processors) lanes /= 2;
  return lanes;
}

template <class Total, class Partial, class Job>
__global__ void __launch_bounds__(kThreads)
    finish_columns_kernel(const Partial* partials, int rows, int64_t row_stride, int64_t columns,
                          int lanes, const __grid_constant__ Job job) {
  const int slice = threadIdx.x / lanes;
  const int64_t column = int64_t(blockIdx.x) * lanes + threadIdx.x % lanes;
  Total sum{};
  in_flight<8>(
      slice, column < columns ? rows : 0, kThreads / lanes,
      [&](int row) { return Pack<Partial, 1>::fetch(partials, row * row_stride + column); },
      [&](int, const Pack<Partial, 1>& partial) { sum = sum + Total(partial[0]); });
  sum = block_sum<kWarp>(sum, lanes);
  if (slice == 0 && column < columns) job.finish_column(column, sum);
}

// Adds each column of the partial sums of an earlier launch, and calls
// job.finish_column(column, total). Partial converts to Total, which is more precise.
template <class Total, class Partial, class Job>
void finish_columns(const Partial* partials, int rows, int64_t row_stride, int64_t columns,
                    const Job& job, const Context& context) {
  if (columns == 0) return;
  const int lanes = strip_lanes(columns, sizeof(Partial));
  launch(finish_columns_kernel<Total, Partial, Job>, {int(ceil_div(columns, lanes))}, context,
         partials, rows, row_stride, columns, lanes, job);
}

}  // namespace catfast::CATFAST_TARGET
