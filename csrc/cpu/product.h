// The product of two matrices that are small enough for the cache.
#pragma once

#include "cpu/vector.h"

namespace catfast::CATFAST_TARGET {

// Rows of consecutive elements. A stride of 0 repeats one row.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  CATFAST_INLINE T* operator[](int64_t row) const { return data + row * stride; }
  CATFAST_INLINE Rows from(int64_t row, int64_t column) const {
    return {(*this)[row] + column, stride};
  }
  CATFAST_INLINE operator Rows<const T>() const { return {data, stride}; }
};

// result = start + left × right, where `start` is optional and may be `result`. Only `left` is read
// by elements; the rows of the others are whole vectors.
template <class T>
struct Product {
  Rows<T> result;
  Rows<const T> start;
  const T* left;
  int64_t left_row_stride, left_depth_stride;
  Rows<const T> right;

  __attribute__((noinline)) void run(int64_t rows, int64_t depth, int64_t columns) const {
    for (int64_t done = 0; done < depth; done += kDepth) {
      for (int64_t column = 0; column < columns;) {
        // Panels of about equal width: a narrow one has too few sums to keep the processor busy.
        const int64_t vectors = ceil_div(columns - column, L);
        const int width = ceil_div(vectors, ceil_div(vectors, kWidth));
        Product panel = *this;
        panel.result = result.from(0, column);
        if (done || start.data) panel.start = done ? panel.result : start.from(0, column);
        panel.left += done * left_depth_stride;
        panel.right = right.from(done, column);
        panel.template run_panel<kWidth>(rows, at_most(depth - done, kDepth), width);
        column += width * L;
      }
    }
  }

  // For rows that have at least one vector, and nothing after them that may be touched. Their last
  // vector, which overlaps the one before, waits in `spare` until that has been done.
  void run_exactly(int64_t rows, int64_t depth, int64_t columns, T* spare) const {
    if (columns % L == 0) return run(rows, depth, columns);
    Product last = *this;
    last.result = {spare, L};
    if (start.data) last.start = start.from(0, columns - L);
    last.right = right.from(0, columns - L);
    last.run(rows, depth, L);
    run(rows, depth, columns / L * L);
    for (int64_t row = 0; row < rows; ++row) {
      store<T>(load_as<T>(last.result[row]), result[row] + columns - L);
    }
  }

 private:
  // A block's sums fill three quarters of the registers, and a panel of `right` stays in the
  // first-level cache.
  static constexpr int L = kLanes<T>, kWidth = kVectorBytes == 64 ? 4 : 2;
  static constexpr int64_t kDepth = kVectorBytes == 64 ? 128 : 256;

  template <int kVectors>
  void run_panel(int64_t rows, int depth, int width) const {
    if constexpr (kVectors > 1) {
      if (width < kVectors) return run_panel<kVectors - 1>(rows, depth, width);
    }
    int64_t row = blocks<6, kVectors>(0, rows, depth);
    if (row < rows) row = blocks<2, kVectors>(row, rows, depth);
    if (row < rows) blocks<1, kVectors>(row, rows, depth);
  }

  // Does whole blocks of rows from `first` on, and returns the row after them.
  template <int kRows, int kVectors>
  __attribute__((noinline)) int64_t blocks(int64_t first, int64_t end, int depth) const {
    const Product own = *this;  // which stores cannot change
    for (; first + kRows <= end; first += kRows) {
      Vector<T> sums[kRows][kVectors];
      unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
        sums[row][v] = Vector<T>{};
        __builtin_prefetch(own.result[first + row] + v * L, 1);
      });
      const T *factors = own.left + first * own.left_row_stride, *vectors = own.right.data;
      int remaining = depth;
      do {
        unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
          sums[row][v] += factors[row * own.left_row_stride] * load_as<T>(vectors + v * L);
        });
        factors += own.left_depth_stride, vectors += own.right.stride;
      } while (--remaining);
      if (own.start.data) {
        unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
          sums[row][v] += load_as<T>(own.start[first + row] + v * L);
        });
      }
      unrolled<kRows, kVectors>([&](int row, int v) CATFAST_INLINE_LAMBDA {
        store<T>(sums[row][v], own.result[first + row] + v * L);
      });
    }
    return first;
  }
};

// result = start + left × rightᵀ, with vectors along the sums. That needs no transpose and wastes
// no lanes on a narrow result, but each element ends in a sum across lanes. `start` is one row, and
// `depth` at least a vector.
template <class T>
void dot_products(Rows<T> result, const T* start, Rows<const T> left, Rows<const T> right,
                  int64_t rows, int64_t depth, int64_t columns) {
  constexpr int L = kLanes<T>, kRows = 4, kColumns = 2;
  const int64_t whole = depth / L * L;
  for (int64_t column = 0; column < columns; column += kColumns) {
    for (int64_t row = 0; row < rows; row += kRows) {
      // At an edge, the last row or column is done again.
      const auto row_at = [&](int r) CATFAST_INLINE_LAMBDA { return at_most(row + r, rows - 1); };
      const auto column_at = [&](int c)
                                 CATFAST_INLINE_LAMBDA { return at_most(column + c, columns - 1); };
      const auto product = [&](int r, int c, int64_t i) CATFAST_INLINE_LAMBDA {
        return load_as<T>(left[row_at(r)] + i) * load_as<T>(right[column_at(c)] + i);
      };
      Vector<T> sums[kRows][kColumns] = {};
      for (int64_t i = 0; i < whole; i += L) {
        unrolled<kRows, kColumns>([&](int r, int c)
                                      CATFAST_INLINE_LAMBDA { sums[r][c] += product(r, c, i); });
      }
      unrolled<kRows, kColumns>([&](int r, int c) CATFAST_INLINE_LAMBDA {
        if (whole < depth) {
          const auto is_done = lane_numbers<T>() < T(whole + L - depth);
          sums[r][c] += is_done ? Vector<T>{} : product(r, c, depth - L);
        }
        result[row_at(r)][column_at(c)] = start[column_at(c)] + lane_sum<T>(sums[r][c]);
      });
    }
  }
}

// Writes the transpose of `from`. Both counts are rounded up to multiples of 4.
template <class T>
void transpose(Rows<T> to, Rows<const T> from, int64_t rows, int64_t columns) {
  using Four = Vector<T, 4 * sizeof(T)>;
  for (int64_t first = 0; first < rows; first += 16) {  // a cache line of each row of `to`
    for (int64_t column = 0; column < columns; column += 4) {
      for (int64_t row = first; row < at_most(first + 16, rows); row += 4) {
        Four a, b, c, d;
        memcpy(&a, from[row] + column, sizeof a), memcpy(&b, from[row + 1] + column, sizeof b);
        memcpy(&c, from[row + 2] + column, sizeof c), memcpy(&d, from[row + 3] + column, sizeof d);
        const Four ab{a[0], b[0], a[1], b[1]}, cd{c[0], d[0], c[1], d[1]};
        const Four late_ab{a[2], b[2], a[3], b[3]}, late_cd{c[2], d[2], c[3], d[3]};
        const Four turned[] = {{ab[0], ab[1], cd[0], cd[1]},
                               {ab[2], ab[3], cd[2], cd[3]},
                               {late_ab[0], late_ab[1], late_cd[0], late_cd[1]},
                               {late_ab[2], late_ab[3], late_cd[2], late_cd[3]}};
        unrolled<4, 1>([&](int k, int) CATFAST_INLINE_LAMBDA {
          memcpy(to[column + k] + row, &turned[k], sizeof(Four));
        });
      }
    }
  }
}

}  // namespace catfast::CATFAST_TARGET
