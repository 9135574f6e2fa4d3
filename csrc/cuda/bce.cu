// The loss on the GPU: one launch, and a second to add the blocks' sums when there are several.
#include "cuda/in_flight.cuh"
#include "cuda/operand.cuh"
#include "cuda/reduce.cuh"
#include "jobs/bce.h"

namespace catfast::CATFAST_TARGET {
namespace {

// Up to this size one block does a whole reduction sooner than a second launch would start.
constexpr int64_t kOneBlockSize = 4096;

template <class Index>
struct Readers {
  Reader<Index> input, target, pos_weight, weight, upstream;
};

// Converting a value waits for its load, so the usual pairs of types have code of their own that
// loads both before it converts either.
template <class T, int N, int kPacks, class Index>
__device__ __forceinline__ void read_pair(const Packs<N, kPacks, Index>& packs,
                                          const Readers<Index>& readers, Pack<T, N * kPacks>& input,
                                          Pack<T, N * kPacks>& target) {
  bool done = false;
  const auto together = [&](auto input_zero, auto target_zero) {
    const auto stored_input = packs.template load<decltype(input_zero)>(readers.input.data);
    const auto stored_target = packs.template load<decltype(target_zero)>(readers.target.data);
    input = stored_input.template as<T>();
    target = stored_target.template as<T>();
    done = true;
  };
  if (readers.input.in_packs && readers.target.in_packs && packs.are_whole()) {
    if_computed_in<T>(readers.input.dtype, [&](auto zero) {
      const Dtype other = readers.target.dtype;
      if (other == readers.input.dtype) return together(zero, zero);
      if (other == Dtype::kUInt8) return together(zero, uint8_t{});
      if (sizeof zero == 2 && other == Dtype::kFloat32) return together(zero, float{});
    });
  }
  if (done) return;
  // As a loop, to keep one copy of the code.
#pragma unroll 1
  for (int turn = 0; turn < 2; ++turn) {
    input = target;
    target = packs.template read<T>(turn == 0 ? readers.input : readers.target);
  }
}

// Scales the thread's share of a ready gradient for as long as that gives the right values, and
// returns the position from which they must be computed.
template <class T, int N, class Index>
__device__ __forceinline__ Index rescale(const BceJob& job, Index first, Index step) {
  constexpr int kPacks = sizeof(Index) == 4 ? 8 : 4;
  if (!aligned(job.grad.data)) return first;
  job.if_rescales<T>([&](auto zero, Rescaling<T> rescaling) {
    using Stored = decltype(zero);
    for (; first < Index(job.size); first += kPacks * step) {
      const Packs<N, kPacks, Index> packs{first, step, Index(job.size)};
      if (!packs.are_whole()) return;
      auto grad = packs.template load<Stored, false>(job.grad.data).template as<T>();
      bool suited = true;
#pragma unroll
      for (T& value : grad.items) {
        suited &= rescaling.suits(value);
        value *= rescaling.factor;
      }
      if (!suited) return;
      packs.template store<Stored>(job.grad.data, grad.template as<Stored>());
    }
  });
  return first;
}

template <class T, BceLevel kLevel, class Index, int kPacks>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    bce_kernel(const __grid_constant__ BceJob job, const __grid_constant__ Readers<Index> readers,
               BceTotal* partials) {
  if (job.is_done()) return;
  constexpr bool kPlain = kLevel == BceLevel::kPlain;
  constexpr int N = kPackSize<T>;
  using Values = Pack<T, N * kPacks>;
  const Index size = job.size, step = threads_in_grid() * N;
  Index first = rescale<T, N>(job, Index(thread_in_grid() * N), step);
  const Bce<T, kLevel> formula(job.options);
  const T scale = T(job.grad_scale());
  double total = 0;
  uint32_t total_counted = 0;
  for (; first < size; first += kPacks * step) {
    const Packs<N, kPacks, Index> packs{first, step, size};
    const Values weight = kPlain ? Values::filled(1) : packs.template read<T>(readers.weight);
    const Values upstream = kPlain ? Values::filled(1) : packs.template read<T>(readers.upstream);
    Values input{}, target{};
    read_pair(packs, readers, input, target);
    const Values pos_weight = packs.template read<T>(readers.pos_weight);
    Values losses = input, grad = target;  // any values, for packs past the end
    T loss = 0, counted = 0;
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const int count = packs.count(k);
      if (count == 0) break;
      T pack_loss = 0;
#pragma unroll
      for (int i = k * N; i < (k + 1) * N; ++i) {
        const BceTerm<T> term = formula(input[i], target[i], pos_weight[i], weight[i]);
        losses[i] = term.loss;
        grad[i] = term.derivative * (scale * upstream[i]);
        pack_loss += i % N < count ? term.loss : 0;
        counted += i % N < count ? term.counted : 0;
      }
      loss += pack_loss;
    }
    // Double once a round: most GPUs are slow at it.
    total += loss;
    if constexpr (!kPlain) total_counted += uint32_t(counted);
    packs.template write<T>(job.losses, losses);
    packs.template write<T>(job.grad, grad);
  }
  if (job.reduced.data) hand_in(BceTotal{total, double(total_counted)}, partials, job);
}

template <class T, BceLevel kLevel, class Index, int kPacks>
void run(const BceJob& job, Context& context) {
  const auto kernel = bce_kernel<T, kLevel, Index, kPacks>;
  const bool sums = job.reduced.data, one_block = sums && job.size <= kOneBlockSize;
  const int64_t useful_blocks = one_block ? 1 : ceil_div(job.size, kThreads * kPackSize<T>);
  // An upstream gradient that all elements share is part of grad_scale().
  const Readers<Index> readers{{job.input, job.size},
                               {job.target, job.size},
                               {job.pos_weight, job.size},
                               {job.weight, job.size},
                               {job.upstream.rank > 0 ? job.upstream : Operand{}, job.size}};
  launch_and_sum<BceTotal>(kernel, resident_blocks(kernel, useful_blocks), sums, context, job,
                           readers);
}

// 32-bit positions are several times cheaper. They run past the end by a few grids, and must stay
// below 2^31 even so.
bool needs_wide_positions(const BceJob& job) {
  int64_t largest = job.size;
  for (const Operand* each :
       {&job.input, &job.target, &job.pos_weight, &job.weight, &job.upstream}) {
    largest = at_least(largest, each->offset(each->period - 1));
  }
  return largest > (int64_t(1) << 31) - (1 << 26);
}

}  // namespace

// Only the combinations that gain from a kernel of their own have one: each costs compile time
// for every architecture.
void bce(const BceJob& job, Context& context) {
  constexpr BceLevel kFull = BceLevel::kFull, kWeighted = BceLevel::kWeighted;
  // Weights take the registers of two packs, and wide positions those of another.
  if (job.in_double) return run<double, kFull, uint64_t, 2>(job, context);
  if (needs_wide_positions(job)) return run<float, kFull, uint64_t, 1>(job, context);
  if (job.level() == kFull) return run<float, kFull, uint32_t, 2>(job, context);
  if (job.level() == kWeighted) return run<float, kWeighted, uint32_t, 2>(job, context);
  run<float, BceLevel::kPlain, uint32_t, 4>(job, context);
}

}  // namespace catfast::CATFAST_TARGET
