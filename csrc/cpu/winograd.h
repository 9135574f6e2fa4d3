// The 16 matrix products between Winograd's transforms. Forward they sum over the input's channels,
// and backward over the filters.
#pragma once

#include <utility>

#include "cpu/array.h"
#include "cpu/parallel.h"
#include "jobs/context.h"
#include "jobs/conv_pool.h"
#include "math/winograd.h"

namespace catfast::CATFAST_TARGET {

// With fewer channels the transforms cost more than the products that they save.
constexpr int64_t kFewestForWinograd = 5;

// One side of the weights: its length, and its stride in (filters, 3, 3, channels).
struct WeightAxis {
  int64_t size, stride;

  static WeightAxis channels(const ConvPoolLayer& layer) { return {layer.channels, 1}; }
  static WeightAxis filters(const ConvPoolLayer& layer) {
    return {layer.filters, 9 * layer.channels};
  }
};

template <class T>
CATFAST_INLINE int64_t whole_vectors(int64_t count) {
  return ceil_div(count, kLanes<T>) * kLanes<T>;
}

// Each lane of the result from alternate vectors, starting at lane kFirst of both.
template <int kFirst, class V, int... kLane>
CATFAST_INLINE V interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * sizeof...(kLane))...);
#else
  return __builtin_shuffle(
      a, b, decltype(a < b){(kFirst + kLane / 2 + kLane % 2 * int(sizeof...(kLane)))...});
#endif
}

// From a square of vectors that lie `stride` apart, to its columns end to end.
template <class T>
CATFAST_INLINE void transpose(const T* from, int64_t stride, T* to) {
  constexpr int L = kLanes<T>;
  constexpr auto kEach = std::make_integer_sequence<int, L>{};
  Vector<T> rows[L], mixed[L];
  unrolled<L, 1>([&](int i, int)
                     CATFAST_INLINE_LAMBDA { rows[i] = load_as<T>(from + i * stride); });
  unrolled<__builtin_ctz(L), 1>([&](int, int) CATFAST_INLINE_LAMBDA {
    unrolled<L / 2, 1>([&](int i, int) CATFAST_INLINE_LAMBDA {
      mixed[2 * i] = interleaved<0>(rows[i], rows[i + L / 2], kEach);
      mixed[2 * i + 1] = interleaved<L / 2>(rows[i], rows[i + L / 2], kEach);
    });
    unrolled<L, 1>([&](int i, int) CATFAST_INLINE_LAMBDA { rows[i] = mixed[i]; });
  });
  unrolled<L, 1>([&](int i, int) CATFAST_INLINE_LAMBDA { store<T>(rows[i], to + i * L); });
}

// The weights with the `kept` axis along vectors, padded with zeros: for each vector of it, each
// index of the `summed` axis, and each of the 9 taps or, if `transformed`, the 16 places.
template <class T>
const T* pack_weights(const ConvPoolLayer& layer, WeightAxis summed, WeightAxis kept,
                      bool transformed, Context& context) {
  constexpr int L = kLanes<T>;
  const int64_t places = transformed ? 16 : 9, vectors = ceil_div(kept.size, L);
  T* const packed = context.scratch<T>(vectors * places * summed.size * L);
  parallel_for(vectors, 1 + 128 / summed.size, [&](int64_t begin, int64_t end) {
    Array<T> turned(9 * summed.size * L);
    for (int64_t vector = begin; vector < end; ++vector) {
      T* const out = packed + vector * places * summed.size * L;
      T* const taps = transformed ? static_cast<T*>(turned) : out;
      const int lanes = at_most<int64_t>(kept.size - vector * L, L);
      if (lanes < L) memset(taps, 0, 9 * summed.size * L * sizeof(T));
      const T* const weights = static_cast<const T*>(layer.weight) + vector * L * kept.stride;
      const int64_t squares = lanes == L && summed.stride == 1 ? summed.size / L : 0;
      for (int tap = 0; tap < 9; ++tap) {
        for (int64_t i = 0; i < squares * L; i += L) {
          transpose(weights + tap * layer.channels + i, kept.stride,
                    taps + (tap * summed.size + i) * L);
        }
        for (int64_t i = squares * L; i < summed.size; ++i) {
          const T* from = weights + tap * layer.channels + i * summed.stride;
          T* to = taps + (tap * summed.size + i) * L;
          if (lanes == L && kept.stride == 1) {
            store<T>(load_as<T>(from), to);
          } else {
            for (int lane = 0; lane < lanes; ++lane) to[lane] = from[lane * kept.stride];
          }
        }
      }
      for (int64_t i = 0; transformed && i < summed.size; ++i) {
        winograd::in_two_axes<winograd::Weights>(
            [&](int y, int x) CATFAST_INLINE_LAMBDA {
              return load_as<T>(taps + ((3 * y + x) * summed.size + i) * L);
            },
            [&](int y, int x, Vector<T> value) CATFAST_INLINE_LAMBDA {
              store<T>(value, out + ((4 * y + x) * summed.size + i) * L);
            });
      }
    }
  });
  return packed;
}

// A thread's room for a few tiles on their way through the products.
template <class T>
class Products {
 public:
  static constexpr int kTiles = 24;

  Products(const T* weights, int64_t summed, int64_t kept)
      : weights_(weights),
        summed_(summed),
        vectors_(ceil_div(kept, L)),
        place_(whole_vectors<T>(summed)),
        tile_(16 * place_ + L),  // not a power of two, at which tiles would evict one another
        factors_(kTiles * tile_),
        results_(kTiles * 16 * kWidth * L) {}

  // For each of `count` tiles, transforms read(tile, index)(row, column) for each vector of the
  // summed axis, and calls write(tile, index, products) for each vector of the kept axis.
  // products(row, column) is then ready for the transform back.
  template <class Transform, class Read, class Write>
  CATFAST_INLINE void run(int count, const Read& read, const Write& write) {
    const int64_t place = place_;
    for (int tile = 0; tile < count; ++tile) {
      for (int64_t i = 0; i < place; i += L) {
        T* const to = factors_ + tile * tile_ + i;
        winograd::in_two_axes<Transform>(read(tile, i),
                                         [&](int y, int x, Vector<T> value) CATFAST_INLINE_LAMBDA {
                                           store<T>(value, to + (4 * y + x) * place);
                                         });
      }
    }
    for (int64_t first = 0; first < vectors_; first += kWidth) {
      const int width = at_most<int64_t>(vectors_ - first, kWidth);
      width == kWidth ? multiply<kWidth>(count, first) : multiply<1>(count, first);
      for (int tile = 0; tile < count; ++tile) {
        for (int vector = 0; vector < width; ++vector) {
          const T* const from = results_ + (tile * 16 * kWidth + vector) * L;
          write(tile, (first + vector) * L, [=](int y, int x) CATFAST_INLINE_LAMBDA {
            return load_as<T>(from + (4 * y + x) * kWidth * L);
          });
        }
      }
    }
  }

 private:
  static constexpr int L = kLanes<T>, kWidth = 2;

  template <int kVectors>
  __attribute__((noinline)) void multiply(int count, int64_t first_vector) {
    constexpr int kRows = 12 / kVectors;  // twelve sums fill the registers that AVX2 has to spare
    for (int place = 0; place < 16; ++place) {
      const T* weights = weights_ + (first_vector * 16 + place) * summed_ * L;
      int tile = 0;
      for (; tile + kRows <= count; tile += kRows) block<kRows, kVectors>(tile, place, weights);
      for (; tile + 4 <= count; tile += 4) block<4, kVectors>(tile, place, weights);
      for (; tile < count; ++tile) block<1, kVectors>(tile, place, weights);
    }
  }

  template <int kRows, int kVectors>
  CATFAST_INLINE void block(int tile, int place, const T* weights) {
    const int64_t summed = summed_, stride = tile_;
    const T* factors = factors_ + tile * stride + place * place_;
    Vector<T> sums[kRows][kVectors];
    unrolled<kRows, kVectors>([&](int row, int v)
                                  CATFAST_INLINE_LAMBDA { sums[row][v] = Vector<T>{}; });
    int64_t i = 0;
    do {
      unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
        sums[row][v] += factors[row * stride + i] * load_as<T>(weights + (v * 16 * summed + i) * L);
      });
    } while (++i < summed);
    T* const results = results_ + (tile * 16 + place) * kWidth * L;
    unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
      store<T>(sums[row][v], results + (row * 16 * kWidth + v) * L);
    });
  }

  const T* const weights_;
  const int64_t summed_, vectors_, place_, tile_;
  Array<T> factors_, results_;
};

}  // namespace catfast::CATFAST_TARGET
