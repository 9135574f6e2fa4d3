// Spreads a list of tensors of any sizes evenly over the threads.
#pragma once

#include "cpu/parallel.h"

namespace catfast::CATFAST_TARGET {

// Tensors are cut at multiples of kPiece elements only, so that neither an element's result nor a
// piece's sum depends on the number of threads.
template <int64_t kPiece, class Tensor>
class Pieces {
 public:
  Pieces(const Tensor* tensors, int64_t count) : tensors_(tensors) {
    for (int64_t i = 0; i < count; ++i) {
      size_ += tensors[i].size;
      count_ += ceil_div(tensors[i].size, kPiece);
    }
  }

  // Threads share out the range of all the elements.
  int64_t size() const { return size_; }
  int64_t count() const { return count_; }

  // Calls body(tensor, first element, length, number) for each piece that starts in [begin, end).
  template <class Body>
  void visit(int64_t begin, int64_t end, const Body& body) const {
    int64_t start = 0, number = 0;
    for (const Tensor* tensor = tensors_; start < end; start += tensor++->size) {
      const int64_t stop = at_most(end - start, tensor->size);
      int64_t first = ceil_div(at_least<int64_t>(begin - start, 0), kPiece) * kPiece;
      for (; first < stop; first += kPiece) {
        body(*tensor, first, int(at_most(tensor->size - first, kPiece)), number + first / kPiece);
      }
      number += ceil_div(tensor->size, kPiece);
    }
  }

 private:
  const Tensor* tensors_;
  int64_t size_ = 0, count_ = 0;
};

}  // namespace catfast::CATFAST_TARGET
