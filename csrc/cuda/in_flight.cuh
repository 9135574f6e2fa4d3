// Loops that start several loads before they wait for any. An H100's memory is kept busy only by
// some 40 KiB under way on each processor, and a thread that uses each load at once has 16 bytes.
#pragma once

#include "cuda/pack.cuh"

namespace catfast::CATFAST_TARGET {

// For __launch_bounds__: three blocks on a processor leave a thread 80 registers, and two 128.
template <class T>
constexpr int kBlocksEach = sizeof(T) == 4 ? 3 : 2;

// use(i, load(i)) for i = first, first + step, ... below `end`, loading kCount at a time. `load`
// must not compute with what it reads, since that would wait for it.
template <int kCount, class Index, class Load, class Use>
__device__ __forceinline__ void in_flight(Index first, Index end, Index step, const Load& load,
                                          const Use& use) {
  // Held as whole registers: nvcc would take narrow elements apart, and so wait for them.
  using Loaded = decltype(load(first));
  using Unit = std::conditional_t<sizeof(Loaded) % 4 == 0, uint32_t, uint8_t>;
  struct Held {
    Unit units[sizeof(Loaded) / sizeof(Unit)];
  };
#pragma unroll 1
  for (; first < end; first += kCount * step) {
    Held held[kCount] = {};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (first + k * step < end) held[k] = bit_cast<Held>(load(first + k * step));
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (first + k * step < end) use(first + k * step, bit_cast<Loaded>(held[k]));
    }
  }
}

// kLanes neighbouring threads read consecutive elements that start at any address. They call
// use(i, pack) with packs of N, and with packs of one for what is left at either end.
template <int N, int kCount, int kLanes, class Stored, class Use>
__device__ __forceinline__ void read_run(const Stored* data, int length, const Use& use) {
  static_assert(kLanes >= 2 * N, "each element at the ends needs a thread");
  const int lane = threadIdx.x % kLanes;
  const int begin = at_most((N - misalignment<N>(data)) % N, length);
  const int end = begin + (length - begin) / N * N;
  const int single = lane < begin ? lane : end + lane - begin;
  Pack<Stored, 1> left_over{};
  if (single < length) left_over = left_over.fetch(data, single);
  in_flight<kCount>(
      begin + lane * N, end, kLanes * N, [&](int i) { return Pack<Stored, N>::fetch(data, i); },
      use);
  if (single < length) use(single, left_over);
}

}  // namespace catfast::CATFAST_TARGET
