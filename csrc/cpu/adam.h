// What Adam's CPU kernels share: one parallel region over all tensors, one pass over each.
#pragma once

#include "cpu/pieces.h"
#include "cpu/square_sum.h"
#include "cpu/subnormals.h"
#include "jobs/adam.h"
#include "jobs/context.h"

namespace catfast::CATFAST_TARGET {

// Neighbouring tensors nearly always share their factors, which cost more than a small update.
template <class T>
class StepCache {
 public:
  const AdamStep<T>& get(const AdamJob& job, const AdamTensor& tensor) {
    if (tensor.group != group_ || *tensor.step != count_) {
      group_ = tensor.group;
      count_ = *tensor.step;
      step_ = job.control.step<T>(job.groups[group_], count_);
    }
    return step_;
  }

 private:
  int32_t group_ = -1;
  float count_ = 0;
  AdamStep<T> step_{};
};

// Each thread has an Updater. updater(job, tensor, first, count) updates those elements, and
// returns the sum of their gradients' squares, which may have overflowed.
template <class Updater, class Job>
double update_all(const Job& job, Context& context) {
  constexpr int64_t kPiece = 4096, kSizeForThreads = 16384;
  bool flush = true;
  for (int64_t i = 0; i < job.tensor_count; ++i) {
    *job.tensors[i].step = Job::next_step(*job.tensors[i].step);
    flush &= job.groups[job.tensors[i].group].options.eps >= kSmallestEpsForFlushing;
  }
  const Pieces<kPiece, AdamTensor> pieces(job.tensors, job.tensor_count);
  double* sums = context.scratch<double>(pieces.count());
  parallel_for(pieces.size(), kSizeForThreads, [&](int64_t begin, int64_t end) {
    const FlushSubnormals scope(flush);
    Updater updater;
    pieces.visit(begin, end,
                 [&](const AdamTensor& tensor, int64_t first, int count, int64_t piece) {
                   sums[piece] = updater(job, tensor, first, count);
                   if (sums[piece] > Format<double>::kLargest) {
                     sums[piece] = square_sum_of(tensor.dtype, tensor.grad, first, count);
                   }
                 });
  });
  return pairwise_sum(sums, pieces.count());
}

template <class Updater, class Job>
void take_step(const Job& job, Context& context) {
  const double sum = job.control.skips() ? HUGE_VAL : update_all<Updater>(job, context);
  double* parts = job.squares.parts;
  if (parts && !job.squares.adds) memset(parts, 0, SquareSums::kCount * sizeof(double));
  if (parts) parts[0] += sum;
}

}  // namespace catfast::CATFAST_TARGET
