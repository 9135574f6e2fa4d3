// Linear layer, loss and gradient on the GPU. A block takes a tile of rows through all three; its
// second reading of the tile comes from the cache. Two small launches add up the blocks' sums.
#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "jobs/linear_bce.h"

namespace catfast::CATFAST_TARGET {
namespace {

struct Plan {
  bool packed;       // rows are whole, aligned packs
  int tile_rows;     // at most a row for each thread
  int dot_lanes;     // threads that share a row's dot product: a power of two, within a warp
  int column_lanes;  // threads side by side along the gradient
  int slices;        // such runs of threads in a block, each with a gradient of its own
};

template <class Stored, class T, int N>
struct Tile {
  const LinearBceJob& job;
  const Plan& plan;
  int64_t first;
  int rows;

  __device__ __forceinline__ Pack<T, N> load(int row, int64_t column) const {
    const int64_t offset = (first + row) * job.row_stride + column * job.column_stride;
    return Pack<Stored, N>::load(job.input, offset).template as<T>();
  }

  __device__ __forceinline__ void find_dots(T* dots) const {
    const int lane = threadIdx.x % plan.dot_lanes;
    // Threads without a row go round too, since a shuffle needs the whole warp.
    for (int top = 0; top < rows; top += kThreads / plan.dot_lanes) {
      const int row = top + threadIdx.x / plan.dot_lanes;
      const int64_t end = row < rows ? job.columns : 0;
      T sum = 0;
      for (int64_t column = lane * N; column < end; column += plan.dot_lanes * N) {
        const auto input = load(row, column);
        const auto weight = Pack<T, N>::load(job.weight.data, column);
#pragma unroll
        for (int i = 0; i < N; ++i) sum += input[i] * weight[i];
      }
      sum = warp_sum(sum, plan.dot_lanes);
      if (lane == 0 && row < rows) dots[row] = sum;
    }
  }

  // Each element of `gradients` belongs to one thread, so it needs no atomics and no barrier.
  __device__ __forceinline__ void add_gradient(const T* grads, T* gradients, bool is_first) const {
    const int slice = threadIdx.x / plan.column_lanes, lane = threadIdx.x % plan.column_lanes;
    T* own = gradients + slice * job.columns;
    for (int64_t column = lane * N; column < job.columns; column += plan.column_lanes * N) {
      auto sum = is_first ? Pack<T, N>::filled(0) : Pack<T, N>::load(own, column);
      for (int row = slice; row < rows; row += plan.slices) {
        const auto input = load(row, column);
#pragma unroll
        for (int i = 0; i < N; ++i) sum[i] += input[i] * grads[row];
      }
      sum.store(own, column);
    }
  }
};

template <class Stored, class T>
__global__ void __launch_bounds__(kThreads, 3)  // with more blocks, registers spill
    linear_bce_kernel(const __grid_constant__ LinearBceJob job, const __grid_constant__ Plan plan,
                      LinearBceTotal* totals, T* partials) {
  __shared__ T dots[kThreads], grads[kThreads];
  const BceJob& loss = job.loss;
  T* gradients = partials ? partials + blockIdx.x * plan.slices * job.columns : nullptr;
  const int64_t start = int64_t(blockIdx.x) * plan.tile_rows;
  LinearBceTotal total{};
  for (int64_t first = start; first < loss.size; first += int64_t(gridDim.x) * plan.tile_rows) {
    const int rows = int(at_most<int64_t>(loss.size - first, plan.tile_rows));
    const Tile<Stored, T, kPackSize<Stored>> packed{job, plan, first, rows};
    const Tile<Stored, T, 1> single{job, plan, first, rows};
    plan.packed ? packed.find_dots(dots) : single.find_dots(dots);
    __syncthreads();  // the dot products are in, and the last tile's `grads` are no longer needed

    if (int(threadIdx.x) < rows) {
      const int64_t row = first + threadIdx.x;
      const BceTerm<T> term = Bce<T, BceLevel::kFull>(loss.options)(
          dots[threadIdx.x] * T(job.input_scale) + T(job.bias.get_or(0)),
          read_one<T>(loss.target, row), read_one<T>(loss.pos_weight, row),
          read_one<T>(loss.weight, row));
      const T grad = grads[threadIdx.x] = term.derivative * T(loss.grad_scale());
      total = total + LinearBceTotal{{term.loss, term.counted}, grad};
      if (loss.losses.data) loss.losses.set(term.loss, row);
      if (loss.grad.data) loss.grad.set(grad, row);
    }
    __syncthreads();  // the gradients are in, and `dots` is free for the next tile

    if (!gradients) continue;
    plan.packed ? packed.add_gradient(grads, gradients, first == start)
                : single.add_gradient(grads, gradients, first == start);
  }
  if (!totals) return;
  total = block_sum(total);  // its barrier also makes every slice's gradient visible
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
  if (!gradients || plan.slices == 1 || start >= loss.size) return;
  for (int64_t column = threadIdx.x; column < job.columns; column += kThreads) {
    T sum = 0;
    for (int slice = 0; slice < plan.slices; ++slice)
      sum += gradients[slice * job.columns + column];
    gradients[column] = sum;
  }
}

template <class Stored>
Plan make_plan(const LinearBceJob& job) {
  constexpr int N = kPackSize<Stored>;
  const bool packed = job.column_stride == 1 && job.columns % N == 0 && job.row_stride % N == 0 &&
                      aligned(job.input, job.weight.data);
  int lanes = 1;
  while (lanes < kThreads && lanes * (packed ? N : 1) < job.columns) lanes *= 2;
  // About 32 KiB, so that the tiles of a processor's blocks stay in its cache; but a row a warp.
  const int64_t fitting = (32 << 10) / (at_least<int64_t>(job.columns, 1) * sizeof(Stored)) / 8 * 8;
  const int tile_rows = int(at_most<int64_t>(at_least<int64_t>(fitting, 8), kThreads));
  return {packed, tile_rows, at_most(lanes, kWarp), lanes, kThreads / lanes};
}

template <class Stored, class T>
void run(const LinearBceJob& job, Context& context) {
  const Plan plan = make_plan<Stored>(job);
  const auto kernel = linear_bce_kernel<Stored, T>;
  const int blocks = resident_blocks(kernel, ceil_div(job.loss.size, plan.tile_rows));
  const int64_t block_stride = plan.slices * job.columns;
  auto* totals = job.loss.reduced.data ? context.scratch<LinearBceTotal>(blocks) : nullptr;
  T* partials = job.weight_grad.data ? context.scratch<T>(blocks * block_stride) : nullptr;
  launch(kernel, {blocks}, context, job, plan, totals, partials);
  if (!totals) return;
  launch(finish_sum<LinearBceTotal, LinearBceJob>, {1}, context, totals, blocks, job);
  if (!partials) return;
  finish_columns<double>(partials, job.loss.size ? blocks : 0, block_stride, job.columns, job,
                         context);
}

}  // namespace

void linear_bce(const LinearBceJob& job, Context& context) {
  job.with_types(
      [&](auto stored, auto wide) { run<decltype(stored), decltype(wide)>(job, context); });
}

}  // namespace catfast::CATFAST_TARGET
