// Adam on the GPU, with moments in 8 bits. A warp takes one block of codes at a time, and holds its
// moments in registers until their windows are known.
#include "cuda/adam.cuh"
#include "jobs/adam_8bit.h"

namespace catfast::CATFAST_TARGET {
namespace {

constexpr int N = 4, kPacks = kCodeBlock / (kWarp * N), kWarps = kThreads / kWarp;
constexpr int kRounds = kChunk / (kWarps * kCodeBlock);

// Where a thread's elements lie in its warp's block. A short or misaligned block is moved one
// element at a time, and reads as zero past its end.
template <bool kPacked>
struct Places {
  int length;

  static __device__ __forceinline__ int of(int k) {
    return (k / N * kWarp + threadIdx.x % kWarp) * N + k % N;
  }

  template <class T>
  __device__ __forceinline__ Pack<T, kPacks * N> load(const T* block) const {
    Pack<Pack<T, N>, kPacks> packs{};
#pragma unroll
    for (int k = 0; k < kPacks * N; k += kPacked ? N : 1) {
      if constexpr (kPacked) packs[k / N] = Pack<T, N>::load(block, of(k));
      if (!kPacked && of(k) < length) packs[k / N][k % N] = block[of(k)];
    }
    return bit_cast<Pack<T, kPacks * N>>(packs);
  }

  template <class T>
  __device__ __forceinline__ void store(const Pack<T, kPacks * N>& values, T* block) const {
    const auto packs = bit_cast<Pack<Pack<T, N>, kPacks>>(values);
#pragma unroll
    for (int k = 0; k < kPacks * N; k += kPacked ? N : 1) {
      if constexpr (kPacked) packs[k / N].store(block, of(k));
      if (!kPacked && of(k) < length) block[of(k)] = values[k];
    }
  }
};

// Every thread of the block must call it. `shared` passes each warp's windows to all its lanes.
template <class Stored, class Places>
__device__ __forceinline__ double update(const Prepared<float>& item, int64_t begin, Places places,
                                         Windows& shared) {
  auto* stored = static_cast<Stored*>(item.tensor.param) + begin;
  const Codes codes = Codes::from(item.tensor, begin);
  auto params = places.load(stored);
  const auto grads = places.load(static_cast<const Stored*>(item.tensor.grad) + begin);
  auto first_codes = places.load(codes.firsts);
  auto second_codes = places.load(codes.seconds);
  const Windows before = places.length > 0 ? codes.windows(0) : Windows{};
  const Dither dither{uint32_t(*item.tensor.step)};

  float first[kPacks * N], second[kPacks * N];
  auto reach = Reach<float>::of(0, 0);
#pragma unroll
  for (int k = 0; k < kPacks * N; ++k) {
    before.decode<float, int32_t>(first_codes[k], second_codes[k], first[k], second[k]);
    float param = widen(params[k]);
    item.step.advance(param, widen(grads[k]), first[k], second[k]);
    param = item.step.moved(param, first[k], square_root(second[k]));
    if constexpr (sizeof(Stored) == 2) param = dither.rounded<Stored>(param, begin + places.of(k));
    params[k] = convert<Stored>(param);
    forget_overflow(first[k], second[k]);
    reach = reach + Reach<float>::of(first[k], second[k]);
  }
  places.store(params, stored);
  const double squares = square_sum_of(grads);

  reach = warp_sum(reach);
  if (threadIdx.x % kWarp == 0) shared = Windows::around(reach);
  __syncthreads();
  const Windows after = shared;
  // After the barrier, since a shuffle does not order it behind the other lanes' reads.
  if (threadIdx.x % kWarp == 0 && places.length > 0) codes.set(0, after);
#pragma unroll
  for (int k = 0; k < kPacks * N; ++k) {
    int32_t first_code, second_code;
    after.encode(first[k], second[k], dither.first(places.of(k)), dither.second(places.of(k)),
                 first_code, second_code);
    first_codes[k] = saturated<int8_t>(first_code);
    second_codes[k] = saturated<uint8_t>(second_code);
  }
  places.store(first_codes, codes.firsts);
  places.store(second_codes, codes.seconds);
  return squares;
}

template <class Stored>
__global__ void __launch_bounds__(kThreads, 2)
    adam_8bit_kernel(const __grid_constant__ Launched<float> work) {
  // A place for each round, so that one barrier lies between a read and the next write.
  static_assert(kRounds > 1);
  __shared__ Windows shared[kRounds][kWarps];
  update_chunks(work, [&](const Prepared<float>& item, Chunk chunk) {
    const int warp = threadIdx.x / kWarp;
    const bool packed = aligned(item.tensor.param, item.tensor.grad);
    double squares = 0;
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const int first = at_most((round * kWarps + warp) * kCodeBlock, chunk.length);
      const int64_t begin = chunk.begin + first;
      // All warps take the same branch, and so reach the same barrier.
      squares += packed && chunk.length >= (round + 1) * kWarps * kCodeBlock
                     ? update<Stored>(item, begin, Places<true>{kCodeBlock}, shared[round][warp])
                     : update<Stored>(item, begin, Places<false>{chunk.length - first},
                                      shared[round][warp]);
    }
    return squares;
  });
}

}  // namespace

void adam_8bit(const Adam8bitJob& given, Context& context) {
  Adam8bitJob job = given;
  launch_for(Dtype::kFloat32, adam_8bit_kernel<float>, job, context);
  launch_for(Dtype::kBFloat16, adam_8bit_kernel<BFloat16>, job, context);
  launch_for(Dtype::kFloat16, adam_8bit_kernel<Float16>, job, context);
}

}  // namespace catfast::CATFAST_TARGET
