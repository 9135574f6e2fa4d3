// Reads operands of any type and layout, and writes buffers, several packs a thread at a time.
#pragma once

#include "cuda/divisor.cuh"
#include "cuda/pack.cuh"

namespace catfast::CATFAST_TARGET {

// An Operand, with the divisions that find an element prepared by the host.
template <class Index>
struct Reader {
  const void* data;
  Dtype dtype;
  bool in_packs;  // consecutive, aligned, and as long as the job
  int rank;
  Divisor<Index> sizes[Operand::kMaxRank];
  Index strides[Operand::kMaxRank] = {};

  Reader(const Operand& operand, int64_t job_size)
      : data(operand.data),
        dtype(operand.dtype),
        in_packs(operand.rank == 1 && operand.strides[0] == 1 && operand.period == job_size &&
                 aligned(operand.data)),
        rank(operand.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = Divisor<Index>(operand.sizes[axis]);
      strides[axis] = Index(operand.strides[axis]);
    }
  }
};

// Calls action(stored zero) if the dtype is a floating one that is computed in T, and says whether.
template <class T, class Action>
__device__ __forceinline__ bool if_computed_in(Dtype dtype, const Action& action) {
  if constexpr (std::is_same_v<T, double>) {
    if (dtype == Dtype::kFloat64) return action(double{}), true;
  } else {
    if (dtype == Dtype::kFloat32) return action(float{}), true;
    if (dtype == Dtype::kBFloat16) return action(BFloat16{}), true;
    if (dtype == Dtype::kFloat16) return action(Float16{}), true;
  }
  return false;
}

// The kPacks packs of N elements that a thread works on at once. They start at `first`, which is
// below `size`, and lie `step` apart. Values for positions past `size` mean nothing.
template <int N, int kPacks, class Index>
struct Packs {
  template <class T>
  using Values = Pack<T, N * kPacks>;

  Index first, step, size;

  __device__ __forceinline__ Index start(int pack) const { return first + pack * step; }

  __device__ __forceinline__ int count(int pack) const {
    return start(pack) < size ? int(at_most<Index>(size - start(pack), N)) : 0;
  }

  // Whether none is cut short by the end.
  __device__ __forceinline__ bool are_whole() const {
    bool whole = true;
#pragma unroll
    for (int k = 0; k < kPacks; ++k) whole &= start(k) != size / N * N || size % N == 0;
    return whole;
  }

  // For whole, aligned packs. It has no branch, so all its loads are under way together.
  template <class Stored, bool kReadOnly = true>
  __device__ __forceinline__ Values<Stored> load(const void* data) const {
    Pack<Stored, N> packs[kPacks];
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      packs[k] =
          Pack<Stored, N>::template load<kReadOnly>(data, start(k) < size ? start(k) : first);
    }
    Values<Stored> values;
#pragma unroll
    for (int i = 0; i < N * kPacks; ++i) values[i] = packs[i / N][i % N];
    return values;
  }

  // For whole, aligned packs.
  template <class Stored>
  __device__ __forceinline__ void store(void* data, const Values<Stored>& values) const {
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      Pack<Stored, N> pack;
#pragma unroll
      for (int i = 0; i < N; ++i) pack[i] = values[k * N + i];
      if (start(k) < size) pack.store(data, start(k));
    }
  }

  template <class T>
  __device__ __forceinline__ Values<T> read(const Reader<Index>& reader) const {
    auto values = Values<T>::filled(1);
    if (!reader.data) return values;
    const auto in_packs = [&](auto zero) {
      values = load<decltype(zero)>(reader.data).template as<T>();
    };
    if (reader.in_packs && are_whole() && if_computed_in<T>(reader.dtype, in_packs)) return values;
    // A loop keeps the code short and the registers few. Registers cannot be indexed, so each
    // round moves the earlier values down.
    constexpr int kAtOnce = kPacks % 2 ? 1 : 2, kKept = N * (kPacks - kAtOnce);
#pragma unroll 1
    for (int k = 0; k < kPacks; k += kAtOnce) {
      const auto gathered =
          Packs<N, kAtOnce, Index>{start(k), step, size}.template gather<T>(reader);
#pragma unroll
      for (int i = 0; i < kKept; ++i) values[i] = values[i + N * kAtOnce];
#pragma unroll
      for (int i = 0; i < N * kAtOnce; ++i) values[kKept + i] = gathered[i];
    }
    return values;
  }

  template <class T>
  __device__ __forceinline__ void write(const Buffer& buffer, const Values<T>& values) const {
    if (!buffer.data) return;
    const auto write_as = [&](auto zero) {
      using Stored = decltype(zero);
      const Values<Stored> stored = values.template as<Stored>();
      if (aligned(buffer.data) && are_whole()) return store<Stored>(buffer.data, stored);
#pragma unroll
      for (int i = 0; i < N * kPacks; ++i) {
        if (i % N < count(i / N))
          (static_cast<Stored*>(buffer.data) + start(i / N))[i % N] = stored[i];
      }
    };
    // A job with a float64 output is computed in double.
    if constexpr (std::is_same_v<T, double>) {
      with_floating(buffer.dtype, write_as);
    } else {
      if_computed_in<T>(buffer.dtype, write_as);
    }
  }

  // Positions wrap at the operand's period, so even those past the end have an element.
  template <class T>
  __device__ __forceinline__ Values<T> gather(const Reader<Index>& reader) const {
    Values<Index> rest, offsets{};
#pragma unroll
    for (int i = 0; i < N * kPacks; ++i) rest[i] = start(i / N) + i % N;
#pragma unroll 1
    for (int axis = 0; axis < reader.rank; ++axis) {
#pragma unroll
      for (int i = 0; i < N * kPacks; ++i) {
        offsets[i] += reader.sizes[axis].remainder(rest[i]) * reader.strides[axis];
        rest[i] = reader.sizes[axis].quotient(rest[i]);
      }
    }
    return with_dtype(reader.dtype, [&](auto zero) {
      Values<decltype(zero)> stored;
#pragma unroll
      for (int i = 0; i < N * kPacks; ++i) {
        stored[i] = Pack<decltype(zero), 1>::fetch(reader.data, offsets[i])[0];
      }
      return stored.template as<T>();
    });
  }
};

}  // namespace catfast::CATFAST_TARGET
