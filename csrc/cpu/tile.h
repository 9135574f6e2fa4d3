// Presents operands of any type and layout as short arrays of the compute type, so that the
// arithmetic is one vector loop. Data that already has that form is not copied.
#pragma once

#include "cpu/vector.h"
#include "jobs/operand.h"

namespace catfast::CATFAST_TARGET {

// A few tiles fit in the first-level cache together.
constexpr int kTile = 1024;

template <class To, class From>
void convert_run(To* __restrict to, const From* __restrict from, int64_t count) {
  int64_t done = 0;
#ifdef __F16C__
  // Compilers do not find these instructions by themselves.
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; done + 8 <= count; done += 8) {
      const auto halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done));
      _mm256_storeu_ps(to + done, _mm256_cvtph_ps(halves));
    }
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; done + 8 <= count; done += 8) {
      const auto halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + done), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + done), halves);
    }
  }
#endif
  if constexpr (std::is_same_v<From, int64_t>) {
    // Only AVX-512 has an instruction for these.
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else {
    CATFAST_HOT_LOOP
    for (int64_t i = done; i < count; ++i) to[i] = convert<To>(from[i]);
  }
}

template <class Sum, class T>
__attribute__((noinline)) void add_run(Sum* sums, const T* terms, int64_t count) {
  CATFAST_HOT_LOOP
  for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
}

// A conversion is a burst of reads between long stretches of arithmetic. Asking for the next tile
// now lets the two overlap.
template <class Stored>
CATFAST_INLINE void prefetch_after(const Stored* run, int count) {
  if (count < kTile) return;
  // As a number, since the address may lie past the end.
  const uintptr_t next = uintptr_t(run + kTile);
  for (size_t byte = 0; byte < kTile * sizeof(Stored); byte += 64) {
    __builtin_prefetch(reinterpret_cast<void*>(next + byte), 0, 2);
  }
}

template <class T>
constexpr Dtype kDtypeOf = std::is_same_v<T, double> ? Dtype::kFloat64 : Dtype::kFloat32;

template <class T>
class TileReader {
 public:
  // `size` is the job's element count.
  TileReader(const Operand& operand, int64_t size)
      : operand_(operand), repeats_(operand.period <= kTile && operand.period < size) {
    if (!repeats_) return;
    // A short pattern, such as a weight for each class, is laid out once for all tiles.
    const int period = operand.period, length = period - 1 + at_most<int64_t>(size, kTile);
    gather(0, period);
    for (int filled = period; filled < length; filled *= 2) {
      memcpy(tile_ + filled, tile_, at_most(filled, length - filled) * sizeof(T));
    }
  }

  const T* read(int64_t first, int count) {
    if (repeats_) return tile_ + first % operand_.period;
    if (operand_.dtype == kDtypeOf<T> && operand_.strides[0] == 1 &&
        first % operand_.sizes[0] + count <= operand_.sizes[0]) {
      return static_cast<const T*>(operand_.data) + operand_.offset(first);
    }
    gather(first, count);
    return tile_;
  }

 private:
  __attribute__((noinline)) void gather(int64_t first, int count) {
    if (operand_.rank == 0) {
      tile_[0] = operand_.at_offset<T>(0);
      return;
    }
    with_dtype(operand_.dtype, [&](auto zero) {
      const auto* data = static_cast<const decltype(zero)*>(operand_.data);
      const int64_t stride = operand_.strides[0];
      int64_t column = first % operand_.sizes[0];
      for (int done = 0; done < count; column = 0) {
        const int run = at_most<int64_t>(operand_.sizes[0] - column, count - done);
        const auto* from = data + operand_.offset(first + done);
        T* to = tile_ + done;
        if (stride == 1) {
          convert_run(to, from, run);
          prefetch_after(from, run);
        } else if (stride == 0) {
          const T value = convert<T>(*from);
          for (int i = 0; i < run; ++i) to[i] = value;
        } else {
          for (int i = 0; i < run; ++i) to[i] = convert<T>(from[i * stride]);
        }
        done += run;
      }
    });
  }

  const Operand& operand_;
  const bool repeats_;
  alignas(64) T tile_[2 * kTile];
};

template <class T>
class TileWriter {
 public:
  explicit TileWriter(const Buffer& buffer)
      : buffer_(buffer), direct_(buffer.data && buffer.dtype == kDtypeOf<T>) {}

  // Where to put a tile's values before calling `commit`.
  T* place(int64_t first) { return direct_ ? static_cast<T*>(buffer_.data) + first : tile_; }

  void commit(int64_t first, int count) {
    if (direct_ || !buffer_.data) return;
    with_floating(buffer_.dtype, [&](auto zero) {
      convert_run(static_cast<decltype(zero)*>(buffer_.data) + first, tile_, count);
    });
  }

 private:
  const Buffer buffer_;
  const bool direct_;
  alignas(64) T tile_[kTile];
};

// Sums term(0), ..., term(count - 1): eight at a time as a tree in their own type, then in double.
template <class Term>
CATFAST_INLINE double tile_sum(int count, const Term& term) {
  const int part = count / 8;
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < part; ++i) {
    const auto pair = [&](int k) { return term(i + k * part) + term(i + (k + 1) * part); };
    sum += (pair(0) + pair(2)) + (pair(4) + pair(6));
  }
  for (int i = 8 * part; i < count; ++i) sum += term(i);
  return sum;
}

}  // namespace catfast::CATFAST_TARGET
