// The linear layer for rows that are many or short. A block copies a tile of rows to shared memory
// and takes it through the dot products, the loss and the gradient, so the input is read once.
#pragma once

#include "cuda/columns.cuh"
#include "cuda/divisor.cuh"
#include "cuda/linear_bce_rows.cuh"

namespace catfast::CATFAST_TARGET::tiles {

// With the dot products, a block's shared memory stays below 32 KiB: Turing then holds two.
constexpr int kTileBytes = 27 << 10, kDotBytes = 4 << 10;

struct Plan {
  bool one_run;              // the rows lie end to end
  bool by_columns;           // the input is consecutive down its columns
  bool packed;               // each row of the tile is whole, aligned packs
  int columns, pitch;        // a row's elements, and the distance between rows in the tile
  int rows;                  // in a full tile
  Divisor<uint32_t> inner;   // the length of the axis along which the input is consecutive
  int dot_lanes, dot_parts;  // the threads that share a dot product, and the warps they are in
  int column_lanes;          // threads side by side along the gradient
  int slices;                // such runs of threads in a block, each with a gradient of its own
};

// A thread's place when the block is cut into runs of `lanes` threads.
struct Place {
  int run, lane, runs;

  __device__ __forceinline__ explicit Place(int lanes)
      : run(threadIdx.x / lanes), lane(threadIdx.x % lanes), runs(kThreads / lanes) {}
};

template <class Stored, class T>
struct Tile {
  const LinearBceJob& job;
  const Plan& plan;
  const Stored* input;
  Stored* elements;
  int rows;

  // Whatever the width, 16 bytes at a time: `elements` is as far off a boundary as `input`.
  __device__ __forceinline__ void copy_run() const {
    read_run<kPackSize<Stored>, int(kTileBytes / (kThreads * 16) + 1), kThreads>(
        input, rows * plan.columns,
        [&](int i, const auto& pack) { pack.template store<true>(elements, i); });
  }

  template <int N>
  __device__ __forceinline__ void copy_lines() const {
    struct Spot {
      int row, column;
    };
    // Down the columns of a short last tile, the missing rows repeat its last one.
    const auto spot = [&](int i) {
      const int line = plan.inner.quotient(i), along = plan.inner.remainder(i);
      return plan.by_columns ? Spot{along, line} : Spot{line, along};
    };
    in_flight<8>(
        int(threadIdx.x) * N, (plan.by_columns ? plan.rows : rows) * plan.columns, kThreads * N,
        [&](int i) {
          const Spot at = spot(i);
          return Pack<Stored, N>::fetch(
              input, at_most(at.row, rows - 1) * job.row_stride + at.column * job.column_stride);
        },
        [&](int i, const Pack<Stored, N>& pack) {
          pack.template store<true>(elements, spot(i).row * plan.pitch + spot(i).column);
        });
  }

  template <int N>
  __device__ __forceinline__ Pack<T, N> load(int row, int column) const {
    return Pack<Stored, N>::load(elements, row * plan.pitch + column).template as<T>();
  }

  // Part p of row r goes to dots[p * rows + r].
  template <int N>
  __device__ __forceinline__ void find_dots(Place place, T* dots) const {
    // Threads without a row go round too, since a shuffle needs the whole warp.
    for (int row = place.run; row - place.run < rows; row += place.runs) {
      const int end = row < rows ? plan.columns : 0;
      T sum = 0;
#pragma unroll 2
      for (int column = place.lane * N; column < end; column += plan.dot_lanes * N) {
        const auto values = load<N>(row, column);
        const auto weight = Pack<T, N>::fetch(job.weight.data, column);
#pragma unroll
        for (int i = 0; i < N; ++i) sum += values[i] * weight[i];
      }
      sum = warp_sum(sum, at_most(plan.dot_lanes, int(kWarp)));
      if (place.lane % kWarp == 0 && row < rows) dots[place.lane / kWarp * rows + row] = sum;
    }
  }

  // Each element of `gradients` belongs to one thread, so it needs no atomics and no barrier.
  template <int N>
  __device__ __forceinline__ void add_gradient(Place place, const T* grads, T* gradients,
                                               bool is_first) const {
    T* own = gradients + place.run * plan.columns;
#pragma unroll 1
    for (int column = place.lane * N; column < plan.columns; column += plan.column_lanes * N) {
      const auto before = is_first ? Pack<T, N>{} : Pack<T, N>::load(own, column);
      Pack<T, N> sum{};
#pragma unroll 2
      for (int row = place.run; row < rows; row += place.runs) {
        const auto values = load<N>(row, column);
#pragma unroll
        for (int i = 0; i < N; ++i) sum[i] += values[i] * grads[row];
      }
      (before + sum).store(own, column);
    }
  }
};

template <class Stored, class T>
__global__ void __launch_bounds__(kThreads,
                                  kBlocksEach<T> + 1)  // some load while the others compute
    tile_kernel(const __grid_constant__ LinearBceJob job, const __grid_constant__ Plan plan,
                T* partials, LinearBceTotal* totals) {
  constexpr int N = kPackSize<T>;
  __shared__ uint4 memory[kTileBytes / 16 + 1];
  __shared__ T dots[kDotBytes / sizeof(T)];  // then the gradients by the logits
  const Place dot_place(plan.dot_lanes), column_place(plan.column_lanes);
  T* gradients = partials ? partials + int64_t(blockIdx.x) * plan.slices * plan.columns : nullptr;
  const int64_t size = job.loss.size, start = int64_t(blockIdx.x) * plan.rows;
  RowLoss<T> loss(job);
  for (int64_t first = start; first < size; first += int64_t(gridDim.x) * plan.rows) {
    const Stored* input = static_cast<const Stored*>(job.input) + first * job.row_stride;
    const int shift = plan.one_run ? misalignment<kPackSize<Stored>>(input) : 0;
    const int rows = int(at_most<int64_t>(size - first, plan.rows));
    const Tile<Stored, T> tile{job, plan, input, reinterpret_cast<Stored*>(memory) + shift, rows};
    if (plan.one_run) {
      tile.copy_run();
    } else {
      plan.packed ? tile.template copy_lines<N>() : tile.template copy_lines<1>();
    }
    __syncthreads();  // the tile is in

    plan.packed ? tile.template find_dots<N>(dot_place, dots)
                : tile.template find_dots<1>(dot_place, dots);
    __syncthreads();  // the dot products are in

#pragma unroll 1
    for (int row = threadIdx.x; row < rows; row += kThreads) {
      T dot = dots[row];
#pragma unroll 1
      for (int part = 1; part < plan.dot_parts; ++part) dot += dots[part * rows + row];
      dots[row] = loss.add(first + row, dot);
    }
    if (!gradients) continue;
    __syncthreads();  // the gradients by the logits are in

    plan.packed ? tile.template add_gradient<N>(column_place, dots, gradients, first == start)
                : tile.template add_gradient<1>(column_place, dots, gradients, first == start);
    __syncthreads();  // the tile is free, and every slice's gradient is visible
  }
  if (job.loss.reduced.data) hand_in(loss.total, totals, job);
  if (!gradients || plan.slices == 1 || start >= size) return;
#pragma unroll 1
  for (int column = threadIdx.x; column < plan.columns; column += kThreads) {
    T sum = 0;
    for (int slice = 0; slice < plan.slices; ++slice)
      sum += gradients[slice * plan.columns + column];
    gradients[column] = sum;
  }
}

// Each tile reads and writes the block's gradient. Beyond this width, that would cost more than
// reading the input twice.
template <class T>
constexpr int kMostColumns = kTileBytes / (2 * sizeof(T)) - 1;

// A tile has at least this many rows where they fit, so that the blocks' gradients stay small.
constexpr int kFewestRows = 8;

template <class Stored, class T>
Plan make_plan(const LinearBceJob& job) {
  constexpr int N = kPackSize<T>;
  Plan plan;
  plan.columns = int(job.columns);
  plan.by_columns = job.column_stride != 1;
  plan.one_run = !plan.by_columns && job.row_stride == job.columns;
  plan.packed = !plan.by_columns && job.columns % N == 0 && job.row_stride % N == 0 &&
                misalignment<N>(static_cast<const Stored*>(job.input)) == 0 &&
                aligned(job.weight.data);
  // An odd pitch spreads a column over the banks of shared memory.
  plan.pitch = plan.by_columns ? plan.columns | 1 : plan.columns;
  const int fitting =
      int(at_most(kTileBytes / (plan.pitch * sizeof(Stored)), kDotBytes / sizeof(T)));
  const int64_t share = at_least<int64_t>(ceil_div(job.loss.size, processor_count()), kFewestRows);
  plan.rows = int(at_most<int64_t>(share, fitting));
  plan.inner = Divisor<uint32_t>(plan.by_columns ? plan.rows : plan.columns);

  plan.column_lanes = 1;
  while (plan.column_lanes < kThreads && plan.column_lanes * (plan.packed ? N : 1) < plan.columns) {
    plan.column_lanes *= 2;
  }
  plan.slices = kThreads / plan.column_lanes;
  // As few as keep the block busy, to save shuffles; but rows of an even pitch share banks.
  plan.dot_lanes = plan.pitch % 4 == 0 ? 8 : 1;
  while (2 * plan.dot_lanes * plan.rows <= kThreads) plan.dot_lanes *= 2;
  plan.dot_lanes = at_most(plan.dot_lanes, plan.column_lanes);
  plan.dot_parts = int(ceil_div(plan.dot_lanes, kWarp));
  return plan;
}

template <class Stored, class T>
void run(const LinearBceJob& job, Context& context) {
  const Plan plan = make_plan<Stored, T>(job);
  const auto kernel = tile_kernel<Stored, T>;
  const int blocks = resident_blocks(kernel, ceil_div(job.loss.size, plan.rows));
  const int64_t block_stride = plan.slices * job.columns;
  T* partials = job.weight_grad.data ? context.scratch<T>(blocks * block_stride) : nullptr;
  launch_and_sum<LinearBceTotal>(kernel, blocks, job.loss.reduced.data, context, job, plan,
                                 partials);
  if (!partials) return;
  finish_columns<double>(partials, job.loss.size ? blocks : 0, block_stride, job.columns, job,
                         context);
}

}  // namespace catfast::CATFAST_TARGET::tiles
