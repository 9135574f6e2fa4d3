// The sum of squares over many tensors, for clipping: schema, checks and allocation.
#include "jobs/square_sum.h"
#include "ops/call.h"
#include "ops/registry.h"

namespace catfast {
namespace {

Tensor square_sum(TensorList::Handles handles) {
  const TensorList tensors(std::move(handles));
  CATFAST_REQUIRE(tensors.size() > 0, "square_sum needs at least one tensor");
  const View leader = tensors.view(0, "the first gradient");
  Call call(leader.device);
  std::vector<SquareSumTensor> list;
  list.reserve(tensors.size());
  for (int64_t i = 0; i < tensors.size(); ++i) {
    View view = tensors.view(i, "a gradient").require_device_of(leader);
    if (!view.type->complex) view.require_floating();
    if (!view.is_dense()) view = call.staged(view, view);
    list.push_back({view.numel * (view.type->complex ? 2 : 1), view.dtype(), view.data()});
  }
  const Tensor result = call.empty({}, Dtype::kFloat64);
  const SquareSumJob job{list.data(), tensors.size(),
                         static_cast<double*>(result.mutable_data_ptr())};
  call.kernels().square_sum(job, call);
  return result;
}

}  // namespace

std::vector<Operator> square_sum_operators() {
  return {{"square_sum(Tensor[] tensors) -> Tensor", TORCH_BOX(&square_sum)}};
}

}  // namespace catfast
