#include "ops/call.h"

#include <torch/csrc/stable/ops.h>

#include "ops/pages.h"

namespace catfast {
namespace {

// Kernels run with the caller's grad mode, and their own copies are no part of any graph.
class NoGrad {
 public:
  NoGrad() { aoti_torch_grad_mode_set_enabled(false); }
  ~NoGrad() { aoti_torch_grad_mode_set_enabled(enabled_); }

 private:
  const bool enabled_ = aoti_torch_grad_mode_is_enabled();
};

}  // namespace

Tensor Call::empty(Extents sizes, Extents strides, const ElementType& type) const {
  AtenTensorHandle handle;
  size_t bytes = type.bytes;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) bytes *= sizes[axis];
  if (aoti_torch_empty_strided(sizes.rank, sizes.values, strides.values, type.code, device_.type,
                               device_.index, &handle) != AOTI_TORCH_SUCCESS) {
    fail("out of memory on ", device_, ": could not allocate ", bytes, " bytes");
  }
  Tensor tensor(handle);
  if (bytes >= kHugePage && device_.is_cpu())
    prefer_huge_pages(uintptr_t(tensor.mutable_data_ptr()), bytes);
  return tensor;
}

Tensor Call::empty(Extents sizes, Dtype dtype) const {
  std::vector<int64_t> strides(sizes.rank, 1);
  for (int64_t axis = sizes.rank - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * at_least<int64_t>(sizes[axis], 1);
  }
  return empty(sizes, strides, ElementType::of(dtype));
}

Tensor Call::empty_like(const View& model, const ElementType& type) const {
  if (model.is_dense()) return empty(model.sizes, model.strides, type);
  AtenTensorHandle shared;
  TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(model.handle, &shared));
  std::vector<int64_t> strides;
  {
    const Tensor sample = torch::stable::empty_like(Tensor(shared));
    const View view(sample, model.name);
    if (view.type == &type) return sample;
    strides.assign(view.strides.values, view.strides.values + view.strides.rank);
  }
  return empty(model.sizes, strides, type);
}

void Call::copy(const View& to, const View& from) {
  const NoGrad no_grad;
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(to.handle, from.handle, false));
}

View Call::staged(const View& source, const View& model) {
  const View copied(temporaries_.emplace_back(empty_like(model, *source.type)), source.name);
  copy(copied, source);
  return copied;
}

View Call::staged(const View& source, Extents strides) {
  const View copied(temporaries_.emplace_back(empty(source.sizes, strides, *source.type)),
                    source.name);
  copy(copied, source);
  return copied;
}

Operand Call::operand(const View& source, const View& layout, const std::vector<int64_t>& order) {
  Operand result;
  if (layout.numel == 0) return result;
  result.data = source.data();
  result.dtype = source.dtype();
  const int64_t missing = layout.sizes.rank - source.sizes.rank;
  const auto stride_along = [&](int64_t axis) {
    return axis < missing || source.sizes[axis - missing] == 1 ? 0 : source.strides[axis - missing];
  };
  size_t varying = order.size();
  while (varying > 0 && stride_along(order[varying - 1]) == 0) --varying;

  for (size_t i = 0; i < varying; ++i) {
    const int64_t size = layout.sizes[order[i]], stride = stride_along(order[i]);
    const int last = result.rank - 1;
    if (last >= 0 && stride == result.sizes[last] * result.strides[last]) {
      result.sizes[last] *= size;
    } else if (result.rank < Operand::kMaxRank) {
      result.sizes[result.rank] = size;
      result.strides[result.rank++] = stride;
    } else {
      std::vector<int64_t> strides(layout.sizes.rank, 1);
      for (size_t k = 1; k < order.size(); ++k) {
        strides[order[k]] = strides[order[k - 1]] * layout.sizes[order[k - 1]];
      }
      const View dense(temporaries_.emplace_back(empty(layout.sizes, strides, *source.type)), "");
      copy(dense, source);
      return operand(dense, layout, order);
    }
    result.period *= size;
  }
  return result;
}

void* Call::allocate(size_t bytes) {
  const int64_t rounded = ceil_div(bytes, 64) * 64;
  if (device_.is_cpu() && arena_used_ + rounded <= sizeof arena_) {
    arena_used_ += rounded;
    return arena_ + (arena_used_ - rounded);
  }
  return temporaries_.emplace_back(empty({&rounded, 1}, Dtype::kUInt8)).mutable_data_ptr();
}

}  // namespace catfast
