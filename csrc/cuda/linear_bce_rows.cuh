// The loss of one row, from its dot product: what both ways through the linear layer share.
#pragma once

#include "cuda/launch.cuh"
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

}  // namespace catfast::CATFAST_TARGET
