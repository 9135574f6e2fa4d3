// A thread's run of neighbouring elements, moved 16 bytes at a time where alignment allows.
#pragma once

#include "cuda/launch.cuh"
#include "jobs/operand.h"

namespace catfast::CATFAST_TARGET {

template <class Stored>
constexpr int kPackSize = 16 / sizeof(Stored);

template <class T, int N>
struct Pack {
  T items[N];

  __device__ __forceinline__ T& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return items[i]; }

  // What one instruction moves.
  static constexpr int kBytes = sizeof(T) * N;
  static constexpr bool kOneByOne = N == 1 || kBytes < 4;
  using Vector = std::conditional_t<kBytes == 8, uint2, uint4>;
  using Word = std::conditional_t<kOneByOne, T, std::conditional_t<kBytes == 4, uint32_t, Vector>>;
  static constexpr int kWords = kBytes / sizeof(Word);

  // `first` counts elements; the address must be aligned to the pack's size, up to 16 bytes.
  static __device__ __forceinline__ Pack load(const void* data, int64_t first) {
    const Word* from = reinterpret_cast<const Word*>(static_cast<const T*>(data) + first);
    Pack<Word, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = from[i];
    return bit_cast<Pack>(words);
  }

  __device__ __forceinline__ void store(void* data, int64_t first) const {
    Word* to = reinterpret_cast<Word*>(static_cast<T*>(data) + first);
    const auto words = bit_cast<Pack<Word, kWords>>(*this);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      // An ordinary write-back store, but one that nvcc cannot split, as it does assignments.
      if constexpr (std::is_class_v<Word>) {
        __stwb(to + i, words[i]);
      } else {
        to[i] = words[i];
      }
    }
  }

  static __device__ __forceinline__ Pack filled(T value) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack[i] = value;
    return pack;
  }

  template <class To>
  __device__ __forceinline__ Pack<To, N> as() const {
    Pack<To, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack[i] = convert<To>(items[i]);
    return pack;
  }
};

template <class... Pointers>
CATFAST_INLINE bool aligned(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

// Out of line: it is the slow path, and inlining it at every use multiplies the compile time.
template <class T>
__device__ __noinline__ T read_one(const Operand& operand, int64_t position) {
  // A GPU divides 32-bit numbers several times faster than 64-bit ones.
  const bool small = (position | operand.period) >> 32 == 0;
  return operand.at_offset<T>(small ? operand.offset(uint32_t(position))
                                    : operand.offset(position));
}

// Elements [first, first + count) of the operand; `first` is a multiple of N, and count <= N.
template <class T, int N>
__device__ __forceinline__ Pack<T, N> read(const Operand& operand, int64_t first, int count) {
  if (!operand.data) return Pack<T, N>::filled(1);
  const bool one_run = operand.rank == 1 && operand.strides[0] == 1;
  if (one_run && count == N && aligned(operand.data) &&
      (first + N <= operand.period || operand.period % N == 0)) {
    const int64_t offset = first < operand.period ? first : first % operand.period;
    return with_dtype(operand.dtype, [&](auto zero) {
      return Pack<decltype(zero), N>::load(operand.data, offset).template as<T>();
    });
  }
  Pack<T, N> pack = Pack<T, N>::filled(read_one<T>(operand, first));
  if (operand.rank == 0) return pack;
#pragma unroll
  for (int i = 1; i < N; ++i) {
    if (i < count) pack[i] = read_one<T>(operand, first + i);
  }
  return pack;
}

template <class T, int N>
__device__ __forceinline__ void write(const Buffer& buffer, int64_t first, int count,
                                      const Pack<T, N>& pack) {
  if (!buffer.data) return;
  with_floating(buffer.dtype, [&](auto zero) {
    using Stored = decltype(zero);
    const Pack<Stored, N> stored = pack.template as<Stored>();
    if (count == N && aligned(buffer.data)) return stored.store(buffer.data, first);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) static_cast<Stored*>(buffer.data)[first + i] = stored[i];
    }
  });
}

}  // namespace catfast::CATFAST_TARGET
