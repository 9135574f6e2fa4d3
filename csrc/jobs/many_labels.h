// A linear layer with many labels and its loss in one pass: what the CPU kernel is given. A GPU
// takes torch's matrix products instead, in catfast/ops/label_chunks.py.
#pragma once

#include "jobs/bce.h"

namespace catfast {

// Optional, and in the compute type or bfloat16.
struct LayerGradient : Buffer {
  bool by_columns = false;
};

// The input or the weight: a row of features for each example or label.
struct LayerMatrix {
  const void* data;
  Dtype dtype;
  int64_t rows, row_stride, column_stride;
  double scale;
  LayerGradient grad;
};

// The stored values of a sparse target, in any order. Those at one place add up.
struct SparseEntries {
  int64_t count = 0;
  const int64_t *rows = nullptr, *row_starts = nullptr;  // as in COO, or as in CSR
  const int64_t* labels = nullptr;
  Operand values;
  bool are_bool = false;

  // Calls action(row, entry) for each.
  template <class Action>
  __attribute__((always_inline)) void visit(const Action& action) const {
    for (int64_t entry = 0, row = 0; entry < count; ++entry) {
      while (row_starts && row_starts[row + 1] <= entry) ++row;
      action(row_starts ? row : rows[entry], entry);
    }
  }
};

struct ManyLabelsJob {
  BceJob loss;  // an element for each row and label, by rows; it is reduced
  int64_t features;
  LayerMatrix input, weight;
  Operand bias;  // optional
  LayerGradient bias_grad;
  SparseEntries entries;  // if there are any, all other targets are 0
};

}  // namespace catfast
