// One SparseAdam step of one parameter: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/operand.h"
#include "math/sparse_adam.h"

namespace catfast {

// The parameter and its moments are `height` rows of `width`. Moments are float, or double beside
// double. The gradient has `count` entries: entry i adds row order[i] of `values` to row rows[i].
struct SparseAdamJob {
  Dtype dtype;
  int64_t height, width, count;
  void *param, *first, *second;
  const void* values;
  const int64_t *rows, *order;  // `rows` is sorted
  SparseAdamOptions options;

  // The host cannot check indices that are on a GPU, so the kernels stay inside whatever they are.

  // Whether the entry is the first of a row. Whoever takes it adds up that row's entries.
  CATFAST_INLINE bool opens_row(int64_t entry) const {
    return uint64_t(rows[entry]) < uint64_t(height) &&
           (entry == 0 || rows[entry - 1] != rows[entry]);
  }

  template <class Stored>
  CATFAST_INLINE const Stored* values_of(int64_t entry) const {
    return static_cast<const Stored*>(values) + at_most<uint64_t>(order[entry], count - 1) * width;
  }
};

}  // namespace catfast
