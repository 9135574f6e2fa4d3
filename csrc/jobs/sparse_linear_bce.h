// The linear layer and its loss on a CSR matrix: what the CPU and the CUDA kernels are given.
#pragma once

#include "jobs/linear_bce.h"

namespace catfast {

// The entries in the order of their columns, and within a column in that of the matrix.
struct SortedColumns {
  const void* columns;
  const int64_t* entries;
};

class ColumnSorter {
 public:
  virtual SortedColumns sort() = 0;

 protected:
  ~ColumnSorter() = default;
};

// The indices are not yet checked, since the host cannot read a GPU's. Kernels check each one
// before they follow it, and give NaN for a malformed matrix.
struct SparseLinearBceJob {
  LinearBceJob layer;  // its input is the entries' values, and it has no strides
  const void *row_starts, *columns;
  Dtype index_dtype;
  int64_t entries;
  int32_t* malformed;
  ColumnSorter* sorter;  // for the host, if it has a use for one

  // Calls action(stored zero, compute zero, index zero).
  template <class Action>
  __attribute__((always_inline)) void with_types(const Action& action) const {
    layer.with_types([&](auto stored, auto wide) {
      index_dtype == Dtype::kInt64 ? action(stored, wide, int64_t{})
                                   : action(stored, wide, int32_t{});
    });
  }

  // The methods below read or write the device's memory.

  template <class Index>
  CATFAST_INLINE bool rows_cover_entries() const {
    const auto* starts = static_cast<const Index*>(row_starts);
    return starts[0] == 0 && starts[layer.loss.size] == entries;
  }

  CATFAST_INLINE void finish(int faults) const { *malformed = faults != 0; }
};

}  // namespace catfast
