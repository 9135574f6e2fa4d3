// The instruction set's vectors, and a few of them side by side as one number.
//
// A formula that is given `Vectors` is vector code with every compiler, where a loop around a
// formula with choices in it is vectorised by some and not by others.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "math/narrow.h"

// Before a simple loop whose iterations are independent. .ci/check_compilers.py fails if a compiler
// leaves such a loop, or one under `omp simd`, scalar.
#ifdef __clang__
#define CATFAST_HOT_LOOP _Pragma("clang loop vectorize(assume_safety)")
#else
#define CATFAST_HOT_LOOP _Pragma("GCC ivdep")
#endif

namespace catfast::CATFAST_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};

template <class T, int kBytes = kVectorBytes>
using Vector = typename VectorOf<T, kBytes>::Type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// kLanes<T> values of any stored type, from any address.
template <class T, class From>
CATFAST_INLINE Vector<T> load_as(const From* from) {
  Vector<T> vector;
  if constexpr (std::is_same_v<From, T>) {
    memcpy(&vector, from, sizeof vector);
    return vector;
  }
  // Compilers widen narrow types in several steps where one instruction does it.
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<From, uint8_t> && sizeof(T) == 4) {
    const auto bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepu8_epi32(0xffff, bytes));
  } else if constexpr (sizeof(From) == 2 && sizeof(T) == 4) {
    const auto halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    if (std::is_same_v<From, Float16>) return _mm512_maskz_cvtph_ps(0xffff, halves);
    return Vector<T>(
        _mm512_maskz_slli_epi32(0xffff, _mm512_maskz_cvtepu16_epi32(0xffff, halves), 16));
  }
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<From, uint8_t> && sizeof(T) == 4) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  } else if constexpr (sizeof(From) == 2 && sizeof(T) == 4) {
    const auto halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if (std::is_same_v<From, Float16>) return _mm256_cvtph_ps(halves);
    return Vector<T>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }
#endif
  T values[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = convert<T>(from[lane]);
  memcpy(&vector, values, sizeof vector);
  return vector;
}

template <class T>
CATFAST_INLINE void store(Vector<T> vector, T* to) {
  memcpy(to, &vector, sizeof vector);
}

// Of whole numbers from 0 to 127.
template <class T>
CATFAST_INLINE Vector<uint8_t, kLanes<T>> to_bytes(Vector<T> vector) {
  const auto numbers = __builtin_convertvector(vector, Vector<int32_t, 4 * kLanes<T>>);
#if defined(__AVX2__) && !defined(__AVX512F__)
  // GCC would take the lanes out one by one.
  if constexpr (sizeof(T) == 4) {
    const auto halves = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(numbers)),
                                        _mm256_extracti128_si256(__m256i(numbers), 1));
    return bit_cast<Vector<uint8_t, kLanes<T>>>(_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
  }
#endif
  return __builtin_convertvector(numbers, Vector<uint8_t, kLanes<T>>);
}

// Calls action(row, column) in straight-line code, so that arrays which it indexes are registers.
template <int kRows, int kColumns, class Action>
CATFAST_INLINE void unrolled(const Action& action) {
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kColumns; ++i) action(i / kColumns, i % kColumns);
}

template <class T>
CATFAST_INLINE Vector<T> lane_numbers() {
  static constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_as<T>(kNumbers);
}

template <class T, int kSize>
__attribute__((noinline)) const T* pad(T (&padded)[kSize], const T* from, int count) {
  memset(padded, 0, sizeof padded);
  return static_cast<T*>(memcpy(padded, from, count * sizeof(T)));
}

template <class T, int kBytes = kVectorBytes>
CATFAST_INLINE T lane_sum(Vector<T, kBytes> vector) {
  if constexpr (kBytes == 2 * sizeof(T)) {
    return vector[0] + vector[1];
  } else {
    Vector<T, kBytes / 2> halves[2];
    memcpy(halves, &vector, kBytes);
    return lane_sum<T, kBytes / 2>(halves[0] + halves[1]);
  }
}

// K vectors that go through each operation together. A long formula is one chain of results, and
// the processor fills the waits in one vector's chain with the others' work.
template <class T, int K>
struct Vectors {
  using Scalar = T;
  template <class Other>
  using With = Vectors<Other, K>;
  static constexpr int kSize = K * kLanes<T>;

  Vector<T> parts[K];

  Vectors() = default;
  CATFAST_INLINE Vectors(T value) {
#pragma GCC unroll 8
    for (auto& part : parts) part = value - Vector<T>{};
  }

// Returns a Result whose part k is the expression.
#define CATFAST_EACH(Result, ...)                                                      \
  Result result;                                                                       \
  _Pragma("GCC unroll 8") for (int k = 0; k < K; ++k) result.parts[k] = (__VA_ARGS__); \
  return result

  // A place in arrays: kSize elements from `index`, or at their end only `count` of them.
  template <bool kWhole>
  struct Place {
    int index, count;

    // Elements past the end are zero.
    template <class From>
    CATFAST_INLINE Vectors load(const From* array) const {
      From padded[kSize];
      const From* from = kWhole ? array + index : pad(padded, array + index, count);
      CATFAST_EACH(Vectors, load_as<T>(from + k * kLanes<T>));
    }

    CATFAST_INLINE void store(const Vectors& values, T* array) const {
      T padded[kSize], *to = kWhole ? array + index : padded;
#pragma GCC unroll 8
      for (int k = 0; k < K; ++k) CATFAST_TARGET::store<T>(values.parts[k], to + k * kLanes<T>);
      if (!kWhole) memcpy(array + index, padded, count * sizeof(T));
    }

    // Zero past the end.
    CATFAST_INLINE Vectors inside(const Vectors& values) const {
      if (kWhole) return values;
      CATFAST_EACH(Vectors,
                   lane_numbers<T>() < T(count - k * kLanes<T>) ? values.parts[k] : Vector<T>{});
    }
  };

  // Calls action(place) for places that cover [begin, end).
  template <class Action>
  static CATFAST_INLINE void cover(int begin, int end, const Action& action) {
    for (; begin + kSize <= end; begin += kSize) action(Place<true>{begin, kSize});
    if (begin < end) action(Place<false>{begin, end - begin});
  }

  // Joins the K vectors into one, as a tree.
  template <class Join>
  CATFAST_INLINE Vectors<T, 1> fold(const Join& join) const {
    if constexpr (K == 1) {
      return *this;
    } else {
      Vectors<T, K / 2> low, high;
#pragma GCC unroll 8
      for (int k = 0; k < K / 2; ++k) low.parts[k] = parts[k], high.parts[k] = parts[K / 2 + k];
      return join(low, high).fold(join);
    }
  }

  CATFAST_INLINE T sum() const {
    const auto add = [](const auto& a, const auto& b) CATFAST_INLINE_LAMBDA { return a + b; };
    return lane_sum<T>(fold(add).parts[0]);
  }

  template <class Other>
  CATFAST_INLINE With<Other> bits_as() const {
    CATFAST_EACH(With<Other>, Vector<Other>(parts[k]));
  }

  struct Mask {
    Vector<std::conditional_t<sizeof(T) == 4, int32_t, int64_t>> parts[K];

    friend CATFAST_INLINE Vectors choose(const Mask& mask, const Vectors& yes, const Vectors& no) {
      CATFAST_EACH(Vectors, mask.parts[k] ? yes.parts[k] : no.parts[k]);
    }
  };

#define CATFAST_OPERATOR(Result, op)                                             \
  friend CATFAST_INLINE Result operator op(const Vectors& a, const Vectors& b) { \
    CATFAST_EACH(Result, a.parts[k] op b.parts[k]);                              \
  }
  CATFAST_OPERATOR(Vectors, +)
  CATFAST_OPERATOR(Vectors, -)
  CATFAST_OPERATOR(Vectors, *)
  CATFAST_OPERATOR(Vectors, /)
  CATFAST_OPERATOR(Vectors, &)
  CATFAST_OPERATOR(Vectors, |)
  CATFAST_OPERATOR(Mask, <)
  CATFAST_OPERATOR(Mask, >)
  CATFAST_OPERATOR(Mask, ==)
#undef CATFAST_OPERATOR

  CATFAST_INLINE Vectors operator-() const { CATFAST_EACH(Vectors, -parts[k]); }
  CATFAST_INLINE Vectors operator<<(int bits) const { CATFAST_EACH(Vectors, parts[k] << bits); }
  CATFAST_INLINE Vectors operator>>(int bits) const { CATFAST_EACH(Vectors, parts[k] >> bits); }

  friend CATFAST_INLINE Vectors at_most(const Vectors& value, T limit) {
    return choose(limit < value, limit, value);
  }
  friend CATFAST_INLINE Vectors at_least(const Vectors& value, T limit) {
    return choose(limit > value, limit, value);
  }
  friend CATFAST_INLINE Vectors magnitude(const Vectors& value) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    return (value.template bits_as<Bits>() & (~Bits(0) >> 1)).template bits_as<T>();
  }
#undef CATFAST_EACH
};

}  // namespace catfast::CATFAST_TARGET
