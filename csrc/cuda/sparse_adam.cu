// SparseAdam on the GPU. Neighbouring threads take the columns of one row, and add its entries in
// their order, so there are no atomics.
#include "cuda/pack.cuh"
#include "jobs/sparse_adam.h"

namespace catfast::CATFAST_TARGET {
namespace {

// 2^lane_bits threads share each entry.
template <class Stored, int N, class T = Wide<Stored>>
__global__ void __launch_bounds__(kThreads)
    sparse_adam_kernel(const __grid_constant__ SparseAdamJob job, const SparseAdamStep<T> step,
                       int lane_bits) {
  const int lanes = 1 << lane_bits, lane = threadIdx.x & (lanes - 1);
  for (int64_t entry = thread_in_grid() >> lane_bits; entry < job.count;
       entry += threads_in_grid() >> lane_bits) {
    if (!job.opens_row(entry)) continue;
    const int64_t row = job.rows[entry];
    for (int64_t column = lane * N; column < job.width; column += lanes * N) {
      const int64_t at = row * job.width + column;
      const auto stored = Pack<Stored, N>::load(job.param, at);
      auto first = Pack<T, N>::load(job.first, at), second = Pack<T, N>::load(job.second, at);
      auto sum = Pack<T, N>::filled(0);
      for (int64_t next = entry; next < job.count && job.rows[next] == row; ++next) {
        sum = sum + Pack<Stored, N>::fetch(job.values_of<Stored>(next), column).template as<T>();
      }
      auto param = stored.template as<T>();
#pragma unroll
      for (int i = 0; i < N; ++i) step.update(param[i], sum[i], first[i], second[i]);
      param.template as<Stored>().store(job.param, at);
      first.store(job.first, at);
      second.store(job.second, at);
    }
  }
}

template <class Stored, int N>
void run(const SparseAdamJob& job, Context& context) {
  int lane_bits = 0;
  while ((1 << lane_bits) < kThreads && (N << lane_bits) < job.width) ++lane_bits;
  const auto kernel = sparse_adam_kernel<Stored, N>;
  const int blocks = resident_blocks(kernel, ceil_div(job.count << lane_bits, kThreads));
  launch(kernel, {blocks}, context, job, SparseAdamStep<Wide<Stored>>::make(job.options),
         lane_bits);
}

}  // namespace

void sparse_adam(const SparseAdamJob& job, Context& context) {
  with_floating(job.dtype, [&](auto zero) {
    using Stored = decltype(zero);
    constexpr int N = kPackSize<Wide<Stored>>;
    const bool packed = job.width % N == 0 && aligned(job.param, job.first, job.second, job.values);
    packed ? run<Stored, N>(job, context) : run<Stored, 1>(job, context);
  });
}

}  // namespace catfast::CATFAST_TARGET
