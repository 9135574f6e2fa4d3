// A thread's run of neighbouring elements, moved 16 bytes at a time where alignment allows.
#pragma once

#include "cuda/launch.cuh"
#include "jobs/operand.h"

namespace catfast::CATFAST_TARGET {

template <class Stored>
constexpr int kPackSize = 16 / sizeof(Stored);

template <int kBytes>
struct Bits {
  static_assert(kBytes % 16 == 0);
  using Word = uint4;
};
// clang-format off
template <> struct Bits<1> { using Word = uint8_t; };
template <> struct Bits<2> { using Word = uint16_t; };
template <> struct Bits<4> { using Word = uint32_t; };
template <> struct Bits<8> { using Word = uint2; };
// clang-format on

template <class T, int N>
struct Pack {
  static constexpr int kSize = N;
  T items[N];

  __device__ __forceinline__ T& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return items[i]; }

  // What one instruction moves.
  static constexpr int kBytes = sizeof(T) * N;
  using Word = typename Bits<kBytes>::Word;
  static constexpr int kWords = kBytes / sizeof(Word);

  // `first` counts elements; the address must be aligned to the pack's size, up to 16 bytes.
  template <bool kReadOnly = false>
  static __device__ __forceinline__ Pack load(const void* data, int64_t first) {
    const Word* from = reinterpret_cast<const Word*>(static_cast<const T*>(data) + first);
    Pack<Word, kWords> words;
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = kReadOnly ? __ldg(from + i) : from[i];
    return bit_cast<Pack>(words);
  }

  // For global memory that this kernel does not write. The compiler may move it ahead of stores.
  static __device__ __forceinline__ Pack fetch(const void* data, int64_t first) {
    return load<true>(data, first);
  }

  template <bool kShared = false>
  __device__ __forceinline__ void store(void* data, int64_t first) const {
    Word* to = reinterpret_cast<Word*>(static_cast<T*>(data) + first);
    const auto words = bit_cast<Pack<Word, kWords>>(*this);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      // An ordinary write-back store, but one that nvcc cannot split, as it does assignments.
      if constexpr (std::is_class_v<Word> && !kShared) {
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

  __device__ __forceinline__ Pack operator+(Pack other) const {
#pragma unroll
    for (int i = 0; i < N; ++i) other[i] += items[i];
    return other;
  }

  template <class To>
  __device__ __forceinline__ Pack<To, N> as() const {
    Pack<To, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (std::is_same_v<T, uint8_t> && std::is_same_v<To, float>) {
        // The byte as the last digits of 2^23. The conversion unit could not keep up with memory.
        pack[i] = bit_cast<float>(bit_cast<uint32_t>(0x1p23f) | items[i]) - 0x1p23f;
      } else {
        pack[i] = convert<To>(items[i]);
      }
    }
    return pack;
  }
};

template <class... Pointers>
CATFAST_INLINE bool aligned(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

// How many elements lie between the last boundary of a pack of N and this one.
template <int N, class T>
CATFAST_INLINE int misalignment(const T* element) {
  return int(reinterpret_cast<uintptr_t>(element) / sizeof(T) % N);
}

}  // namespace catfast::CATFAST_TARGET
