// The linear layer for rows that are long, or too few to occupy the device: many blocks share each
// row. No block sees a whole row, so the dot products, the loss and the gradient are a launch each.
#pragma once

#include "cuda/columns.cuh"
#include "cuda/linear_bce_rows.cuh"

namespace catfast::CATFAST_TARGET::strips {

constexpr int kWarps = kThreads / kWarp;

// Longer packs would leave wide gaps between the lanes' reads of the weights.
template <class Stored, class T>
constexpr int kPack = sizeof(Stored) == sizeof(T) ? kPackSize<T> : 2 * kPackSize<T>;

template <class Stored>
constexpr int kInFlight = sizeof(Stored) == 1 ? 8 : 4;

// A warp multiplies `length` columns of one row by their weights. Part p of row r goes to
// dots[p * rows + r].
template <class Stored, class T>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    dot_kernel(const __grid_constant__ LinearBceJob job, int length, T* dots) {
  constexpr int N = kPack<Stored, T>;
  const int64_t rows = job.loss.size, begin = int64_t(blockIdx.y) * length;
  const int count = int(at_most<int64_t>(job.columns - begin, length)), lane = threadIdx.x % kWarp;
  const T* weights = static_cast<const T*>(job.weight.data) + begin;
  for (int64_t row = thread_in_grid() / kWarp; row < rows; row += int64_t(gridDim.x) * kWarps) {
    const Stored* input =
        static_cast<const Stored*>(job.input) + row * job.row_stride + begin * job.column_stride;
    const bool in_step = misalignment<kPackSize<T>>(input) == misalignment<kPackSize<T>>(weights);
    T sum = 0;
    const auto add = [&](int column, const auto& pack) {
      constexpr int kSize = std::decay_t<decltype(pack)>::kSize;
      Pack<T, kSize> weight;
      if (kSize == 1 || in_step) {
        weight = weight.fetch(weights, column);
      } else {
#pragma unroll
        for (int i = 0; i < kSize; ++i) weight[i] = __ldg(weights + column + i);
      }
      const auto values = pack.template as<T>();
#pragma unroll
      for (int i = 0; i < kSize; ++i) sum += values[i] * weight[i];
    };
    if (job.column_stride == 1) {
      read_run<N, kInFlight<Stored>, kWarp>(input, count, add);
    } else {
      const auto load = [&](int i) { return Pack<Stored, 1>::fetch(input, i * job.column_stride); };
      in_flight<4>(lane, count, int(kWarp), load, add);
    }
    sum = warp_sum(sum);
    if (lane == 0) dots[blockIdx.y * rows + row] = sum;
  }
}

// A block sums a strip of columns over every gridDim.y-th row. All those rows are equally far off
// a pack's boundary, and the strip is moved left by as much.
template <class Stored, class T>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    gradient_kernel(const __grid_constant__ LinearBceJob job, const T* grads, int lanes,
                    T* partials) {
  constexpr int N = kPack<Stored, T>;
  const Stored* input = static_cast<const Stored*>(job.input);
  const bool consecutive = job.column_stride == 1;
  const int slice = threadIdx.x / lanes;
  const int shift = consecutive ? misalignment<N>(input + blockIdx.y * job.row_stride) : 0;
  const int64_t column = (int64_t(blockIdx.x) * lanes + threadIdx.x % lanes) * N - shift;
  const int64_t first = blockIdx.y + int64_t(slice) * gridDim.y;
  const int64_t step = kThreads / lanes * gridDim.y;
  const auto exists = [&](int i) { return column + i >= 0 && column + i < job.columns; };
  Pack<T, N> sum{};
  const auto add = [&](int64_t row, const Pack<Stored, N>& pack) {
    const T grad = __ldg(grads + row);
    const auto values = pack.template as<T>();
#pragma unroll
    for (int i = 0; i < N; ++i) sum[i] += values[i] * grad;
  };
  // A pack at either end of a row reaches into the next row or the gap, whose sums are dropped.
  // Only in the first and the last row could it leave the tensor.
  const int64_t rows = column < job.columns ? job.loss.size : 0;
  const int margin = exists(0) && exists(N - 1) ? 0 : 1;
  const bool packs = consecutive && (margin == 0 || job.row_stride >= N);
  if (packs) {
    const auto load = [&](int64_t row) {
      return Pack<Stored, N>::fetch(input, row * job.row_stride + column);
    };
    in_flight<kInFlight<Stored>>(first < margin ? step : first, rows - margin, step, load, add);
  }
  if (!packs || margin) {
#pragma unroll 1
    for (int64_t row = first; row < rows; row += step) {
      if (packs && row > 0 && row < rows - 1) continue;
      Pack<Stored, N> pack{};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int64_t offset = row * job.row_stride + (column + i) * job.column_stride;
        if (exists(i)) pack[i] = Pack<Stored, 1>::fetch(input, offset)[0];
      }
      add(row, pack);
    }
  }
  sum = block_sum<kWarp>(sum, lanes);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (slice != 0 || !exists(i)) continue;
    if (partials) {
      partials[blockIdx.y * job.columns + column + i] = sum[i];
    } else {
      job.finish_column(column + i, sum[i]);
    }
  }
}

// Returns the gradients by the logits.
template <class Stored, class T>
const T* find_losses(const LinearBceJob& job, Context& context) {
  const int64_t rows = job.loss.size, row_blocks = at_least<int64_t>(ceil_div(rows, kWarps), 1);
  // A part is whole rounds of a warp, and short enough to give each processor a block. Very long
  // rows are cut evenly in any case, which keeps their sums precise.
  constexpr int kRound = kWarp * kPack<Stored, T>, kLongest = 1 << 16;
  const int64_t rounds = ceil_div(job.columns, kRound);
  const int64_t to_share = rounds / ceil_div(processor_count(), row_blocks);
  const int64_t cuts = at_most<int64_t>(ceil_div(job.columns, kLongest), kMostLayers);
  const int length = kRound * int(at_most(at_least<int64_t>(to_share, 1), ceil_div(rounds, cuts)));
  const int parts = int(ceil_div(job.columns, length));
  T* dots = context.scratch<T>(parts * rows);
  const auto kernel = dot_kernel<Stored, T>;
  const int blocks = at_least(resident_blocks(kernel, row_blocks * parts) / parts, 1);
  launch(kernel, {blocks, kThreads, parts}, context, job, length, dots);
  find_row_losses(job, dots, parts, context);
  return dots;
}

template <class Stored, class T>
void find_gradient(const LinearBceJob& job, const T* grads, Context& context) {
  constexpr int N = kPack<Stored, T>;
  const int64_t rows = job.loss.size;
  // Rows that are a multiple of `period` apart are equally far off a pack's boundary.
  const int period = job.column_stride != 1 || job.row_stride % N == 0 ? 1 : N;
  const int most_shift =
      period > 1 ? N - 1 : misalignment<N>(static_cast<const Stored*>(job.input));
  const int64_t packs = ceil_div(job.columns + most_shift, N);
  const int lanes = strip_lanes(packs, N * sizeof(Stored)), strips = int(ceil_div(packs, lanes));
  // More layers cost another launch, so each must have a few rounds of loads to make.
  const int64_t useful_layers = ceil_div(rows, kThreads / lanes * 32);
  const auto kernel = gradient_kernel<Stored, T>;
  const int layers =
      at_least(resident_blocks(kernel, useful_layers * strips) / strips / period, 1) * period;
  T* partials = layers > 1 ? context.scratch<T>(layers * job.columns) : nullptr;
  launch(kernel, {strips, kThreads, layers}, context, job, grads, lanes, partials);
  if (partials) finish_columns<double>(partials, layers, job.columns, job.columns, job, context);
}

template <class Stored, class T>
void run(const LinearBceJob& job, Context& context) {
  const T* grads = find_losses<Stored, T>(job, context);
  if (job.weight_grad.data) find_gradient<Stored>(job, grads, context);
}

}  // namespace catfast::CATFAST_TARGET::strips
