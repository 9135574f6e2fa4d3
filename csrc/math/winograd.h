// Winograd's F(2 x 2, 3 x 3): a 2 x 2 tile of a convolution from 16 products instead of 36.
//
// Each transform is given along one axis; `in_two_axes` applies it along both. The gradient by the
// input runs the same sums backwards.
#pragma once

#include "math/portable.h"

namespace catfast::winograd {

struct Weights {
  static constexpr int kIn = 3, kOut = 4;
  template <class V>
  static CATFAST_INLINE void apply(const V (&w)[kIn], V (&out)[kOut]) {
    out[0] = w[0], out[1] = (w[0] + w[2] + w[1]) / 2, out[2] = (w[0] + w[2] - w[1]) / 2;
    out[3] = w[2];
  }
};

struct Inputs {
  static constexpr int kIn = 4, kOut = 4;
  template <class V>
  static CATFAST_INLINE void apply(const V (&x)[kIn], V (&out)[kOut]) {
    out[0] = x[0] - x[2], out[1] = x[1] + x[2], out[2] = x[2] - x[1], out[3] = x[1] - x[3];
  }
};

struct Outputs {
  static constexpr int kIn = 4, kOut = 2;
  template <class V>
  static CATFAST_INLINE void apply(const V (&m)[kIn], V (&out)[kOut]) {
    out[0] = m[0] + m[1] + m[2], out[1] = m[1] - m[2] - m[3];
  }
};

struct OutputGrads {
  static constexpr int kIn = 2, kOut = 4;
  template <class V>
  static CATFAST_INLINE void apply(const V (&g)[kIn], V (&out)[kOut]) {
    out[0] = g[0], out[1] = g[0] + g[1], out[2] = g[0] - g[1], out[3] = -g[1];
  }
};

struct InputGrads {
  static constexpr int kIn = 4, kOut = 4;
  template <class V>
  static CATFAST_INLINE void apply(const V (&g)[kIn], V (&out)[kOut]) {
    out[0] = g[0], out[1] = g[1] - g[2] + g[3], out[2] = g[1] + g[2] - g[0], out[3] = -g[3];
  }
};

// Takes read(row, column) and calls write(row, column, value).
template <class Transform, class Read, class Write>
CATFAST_INLINE void in_two_axes(const Read& read, const Write& write) {
  using V = decltype(read(0, 0));
  constexpr int kIn = Transform::kIn, kOut = Transform::kOut;
  V rows[kIn][kOut], line[kIn], result[kOut];
#pragma GCC unroll 4
  for (int y = 0; y < kIn; ++y) {
#pragma GCC unroll 4
    for (int x = 0; x < kIn; ++x) line[x] = read(y, x);
    Transform::apply(line, rows[y]);
  }
#pragma GCC unroll 4
  for (int x = 0; x < kOut; ++x) {
#pragma GCC unroll 4
    for (int y = 0; y < kIn; ++y) line[y] = rows[y][x];
    Transform::apply(line, result);
#pragma GCC unroll 4
    for (int y = 0; y < kOut; ++y) write(y, x, result[y]);
  }
}

}  // namespace catfast::winograd
