// Spreads a list of tensors of any sizes evenly over the threads.
#pragma once

#include "cpu/parallel.h"

namespace catfast::CATFAST_TARGET {

// Tensors are cut at multiples of `block` elements only, so that what is computed for an element
// does not depend on the number of threads.
template <class Tensor>
class Pieces {
 public:
  Pieces(const Tensor* tensors, int64_t count, int64_t block) : tensors_(tensors), block_(block) {
    for (int64_t i = 0; i < count; ++i) {
      size_ += tensors[i].size;
      blocks_ += ceil_div(tensors[i].size, block);
    }
  }

  int64_t size() const { return size_; }
  int64_t blocks() const { return blocks_; }

  // Calls body(tensor, first element, end, first block) for what lies in blocks [begin, end).
  template <class Body>
  void visit(int64_t begin, int64_t end, const Body& body) const {
    int64_t start = 0;
    for (const Tensor* tensor = tensors_; start < end; ++tensor) {
      const int64_t stop = start + ceil_div(tensor->size, block_), from = at_least(begin, start);
      if (from < stop) {
        body(*tensor, (from - start) * block_, at_most((end - start) * block_, tensor->size), from);
      }
      start = stop;
    }
  }

 private:
  const Tensor* tensors_;
  int64_t block_, size_ = 0, blocks_ = 0;
};

}  // namespace catfast::CATFAST_TARGET
