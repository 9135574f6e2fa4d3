// The loss of one row, from its dot product: what all ways through the linear layer share.
#pragma once

#include "cuda/in_flight.cuh"
#include "cuda/reduce.cuh"
#include "jobs/linear_bce.h"

namespace catfast::CATFAST_TARGET {

template <class T>
class RowLoss {
 public:
  LinearBceTotal total{};

  __device__ __forceinline__ explicit RowLoss(const LinearBceJob& job)
      : loss_(job.loss),
        formula_(loss_.options),
        input_scale_(T(job.input_scale)),
        bias_(T(job.bias.get_or(0))),
        grad_scale_(T(loss_.grad_scale())) {}

  // Adds the row to `total`, stores what the job asks for, and returns the gradient by its logit.
  __device__ __forceinline__ T add(int64_t row, T dot) {
    // These operands have one axis at most.
    const auto of_row = [&](const Operand& each) {
      return each.at_offset<T>(row * each.strides[0]);
    };
    const BceTerm<T> term = formula_(dot * input_scale_ + bias_, of_row(loss_.target),
                                     of_row(loss_.pos_weight), of_row(loss_.weight));
    const T grad = term.derivative * grad_scale_;
    total = total + LinearBceTotal{{term.loss, term.counted}, grad};
    if (loss_.losses.data) loss_.losses.set(term.loss, row);
    if (loss_.grad.data) static_cast<T*>(loss_.grad.data)[row] = grad;
    return grad;
  }

 private:
  const BceJob& loss_;
  const Bce<T, BceLevel::kFull> formula_;
  const T input_scale_, bias_, grad_scale_;
};

template <class T>
__global__ void __launch_bounds__(kThreads, kBlocksEach<T>)
    row_kernel(const __grid_constant__ LinearBceJob job, T* dots, int parts,
               LinearBceTotal* totals) {
  RowLoss<T> loss(job);
  for (int64_t row = thread_in_grid(); row < job.loss.size; row += threads_in_grid()) {
    T dot = 0;
    in_flight<8>(
        0, parts, 1, [&](int part) { return dots[part * job.loss.size + row]; },
        [&](int, T part) { dot += part; });
    dots[row] = loss.add(row, dot);
  }
  if (job.loss.reduced.data) hand_in(loss.total, totals, job);
}

// Part p of row r's dot product is dots[p * rows + r]. Leaves each row's gradient by its logit in
// dots[row].
template <class T>
void find_row_losses(const LinearBceJob& job, T* dots, int parts, Context& context) {
  launch_and_sum<LinearBceTotal>(row_kernel<T>,
                                 resident_blocks(row_kernel<T>, ceil_div(job.loss.size, kThreads)),
                                 job.loss.reduced.data, context, job, dots, parts);
}

}  // namespace catfast::CATFAST_TARGET
