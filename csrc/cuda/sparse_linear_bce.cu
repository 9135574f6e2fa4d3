// Linear layer, loss and gradient of a CSR matrix on the GPU. Without atomics no row may add to a
// column's sum, so the entries are sorted by column, and each column gathers its own.
#include "cuda/linear_bce_rows.cuh"
#include "jobs/sparse_linear_bce.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Sorted entries that are added up in advance. A common column then reads one sum for them all.
constexpr int kChunk = 256;

// The threads that share a line (a row or a column): a power of two, and fewer than its entries.
int lanes_for(int64_t entries, int64_t lines) {
  int lanes = 2;
  while (lanes < kWarp && 4 * lanes * lines <= entries) lanes *= 2;
  return lanes;
}

// Calls action(line, lane) for each line. All the threads of a warp call it equally often, so
// that it may shuffle; some therefore get a line past the last.
template <class Action>
__device__ __forceinline__ void for_each_line(int64_t lines, int lanes, const Action& action) {
  const int in_warp = threadIdx.x % kWarp, lines_in_warp = kWarp / lanes;
  const int64_t step = threads_in_grid() / kWarp * lines_in_warp;
  for (int64_t first = thread_in_grid() / kWarp * lines_in_warp; first < lines; first += step) {
    action(first + in_warp / lanes, in_warp % lanes);
  }
}

template <class Kernel>
int blocks_for(Kernel kernel, int64_t lines, int lanes) {
  return resident_blocks(kernel, ceil_div(lines * lanes, kThreads));
}

// It reads every index, so it is also the check on which the other kernels rely.
template <class Stored, class T, class Index>
__global__ void __launch_bounds__(kThreads)
    sparse_dot_kernel(const __grid_constant__ SparseLinearBceJob job, int lanes, T* dots,
                      int* partials) {
  const auto* starts = static_cast<const Index*>(job.row_starts);
  const auto* columns = static_cast<const Index*>(job.columns);
  const auto* values = static_cast<const Stored*>(job.layer.input);
  const auto* weights = static_cast<const T*>(job.layer.weight.data);
  const int64_t rows = job.layer.loss.size;
  const bool covered = job.rows_cover_entries<Index>();
  int faulty = !covered;
  for_each_line(rows, lanes, [&](int64_t row, int lane) {
    const int64_t begin = row < rows ? starts[row] : 0, end = row < rows ? starts[row + 1] : 0;
    const bool inside = covered && 0 <= begin && begin <= end && end <= job.entries;
    faulty |= !inside;
    double sum = inside ? 0 : NAN;
    if (inside) {
#pragma unroll 4
      for (int64_t entry = begin + lane; entry < end; entry += lanes) {
        const int64_t column = __ldg(columns + entry);
        const bool exists = uint64_t(column) < uint64_t(job.layer.columns);
        faulty |= !exists;
        sum += convert<T>(values[entry]) * (exists ? __ldg(weights + column) : T(NAN));
      }
    }
    sum = warp_sum(sum, lanes);
    if (lane == 0 && row < rows) dots[row] = T(sum);
  });
  hand_in(faulty, partials, job);
}

// What each entry adds to its column's gradient.
template <class Stored, class T, class Index>
__global__ void __launch_bounds__(kThreads)
    sparse_terms_kernel(const __grid_constant__ SparseLinearBceJob job, int lanes, const T* grads,
                        T* terms) {
  if (*job.malformed) return;
  const auto* starts = static_cast<const Index*>(job.row_starts);
  const auto* values = static_cast<const Stored*>(job.layer.input);
  for_each_line(job.layer.loss.size, lanes, [&](int64_t row, int lane) {
    if (row >= job.layer.loss.size) return;
    const T grad = grads[row];
    for (int64_t entry = int64_t(starts[row]) + lane, end = starts[row + 1]; entry < end;
         entry += lanes) {
      terms[entry] = grad * convert<T>(values[entry]);
    }
  });
}

// One lane's share of the sorted terms in [begin, end).
template <class T>
__device__ __forceinline__ double sum_sorted(const T* terms, const int64_t* order, int64_t begin,
                                             int64_t end, int lane, int lanes) {
  double sum = 0;
#pragma unroll 4
  for (int64_t i = begin + lane; i < end; i += lanes) sum += __ldg(terms + __ldg(order + i));
  return sum;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    sparse_chunks_kernel(const T* terms, const int64_t* order, int64_t chunks, double* sums) {
  for_each_line(chunks, kWarp, [&](int64_t chunk, int lane) {
    const int64_t begin = chunk * kChunk;
    const double sum = warp_sum(sum_sorted(terms, order, begin, begin + kChunk, lane, kWarp));
    if (lane == 0) sums[chunk] = sum;
  });
}

template <class T, class Index>
__global__ void __launch_bounds__(kThreads)
    sparse_columns_kernel(const __grid_constant__ SparseLinearBceJob job, int lanes,
                          SortedColumns sorted, const T* terms, const double* chunk_sums) {
  const auto start_of = [&](int64_t column) {
    int64_t low = 0;
    for (int64_t high = job.entries; low < high;) {
      const int64_t middle = (low + high) / 2;
      __ldg(static_cast<const Index*>(sorted.columns) + middle) < column ? low = middle + 1
                                                                         : high = middle;
    }
    return low;
  };
  for_each_line(job.layer.columns, lanes, [&](int64_t column, int lane) {
    const int64_t begin = start_of(column), end = start_of(column + 1);
    // The entries from `head` to `tail` are whole chunks.
    const int64_t head = at_most(ceil_div(begin, kChunk) * kChunk, end);
    const int64_t tail = at_least(end / kChunk * kChunk, head);
    double sum = sum_sorted(terms, sorted.entries, begin, head, lane, lanes);
    for (int64_t chunk = head / kChunk + lane; chunk < tail / kChunk; chunk += lanes) {
      sum += chunk_sums[chunk];
    }
    sum = warp_sum(sum + sum_sorted(terms, sorted.entries, tail, end, lane, lanes), lanes);
    if (lane == 0 && column < job.layer.columns) {
      job.layer.finish_column(column, *job.malformed ? NAN : sum);
    }
  });
}

template <class Stored, class T, class Index>
void run(const SparseLinearBceJob& job, Context& context) {
  const int64_t rows = job.layer.loss.size, columns = job.layer.columns;
  const int row_lanes = lanes_for(job.entries, rows);
  T* dots = context.scratch<T>(rows);
  const auto dot = sparse_dot_kernel<Stored, T, Index>;
  launch_and_sum<int>(dot, blocks_for(dot, rows, row_lanes), true, context, job, row_lanes, dots);
  find_row_losses(job.layer, dots, 1, context);
  if (!job.layer.weight_grad.data) return;

  T* terms = context.scratch<T>(job.entries);
  const auto multiply = sparse_terms_kernel<Stored, T, Index>;
  launch(multiply, {blocks_for(multiply, rows, row_lanes)}, context, job, row_lanes, dots, terms);
  const SortedColumns sorted = job.sorter->sort();
  const int64_t chunks = job.entries / kChunk;
  double* chunk_sums = context.scratch<double>(chunks);
  const auto add_chunks = sparse_chunks_kernel<T>;
  launch(add_chunks, {blocks_for(add_chunks, chunks, kWarp)}, context, terms, sorted.entries,
         chunks, chunk_sums);
  // A few columns may hold most of the entries, whatever the mean.
  const int lanes = at_least(lanes_for(job.entries, columns), 8);
  const auto add_columns = sparse_columns_kernel<T, Index>;
  launch(add_columns, {blocks_for(add_columns, columns, lanes)}, context, job, lanes, sorted, terms,
         chunk_sums);
}

}  // namespace

void sparse_linear_bce(const SparseLinearBceJob& job, Context& context) {
  job.with_types([&](auto stored, auto wide, auto index) {
    run<decltype(stored), decltype(wide), decltype(index)>(job, context);
  });
}

}  // namespace catfast::CATFAST_TARGET
