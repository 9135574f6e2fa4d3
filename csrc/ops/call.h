// One call of an operator: its device, its kernels, and the memory that it allocates.
#pragma once

#include <memory>

#include "jobs/kernels.h"
#include "ops/view.h"

namespace catfast {

class Call final : public Context {
 public:
  explicit Call(Device device) : device_(device) { enter(); }
  Call(const Call&) = delete;

  const Kernels& kernels() const { return *kernels_; }

  Tensor empty(Extents sizes, Extents strides, const ElementType& type) const;
  Tensor empty(Extents sizes, Dtype dtype) const;  // contiguous
  // With the strides that torch.empty_like gives.
  Tensor empty_like(const View& model, const ElementType& type) const;

  // A copy of `source` that lives as long as this call: dense and laid out like `model`, or
  // with the given strides.
  View staged(const View& source, const View& model);
  View staged(const View& source, Extents strides);
  static void copy(const View& to, const View& from);

  // `source` broadcast to the shape of `layout`, and addressed in `order`, its memory_order().
  Operand operand(const View& source, const View& layout, const std::vector<int64_t>& order);

 private:
  // Each backend defines this: it picks the kernels and makes the device current.
  void enter();
  void* allocate(size_t bytes) override;

  const Device device_;
  const Kernels* kernels_ = nullptr;
  std::shared_ptr<void> device_guard_;
  std::vector<Tensor> temporaries_;
  // Small scratch space on the CPU comes from here: a tensor would cost a microsecond.
  alignas(64) char arena_[4096];
  size_t arena_used_ = 0;
};

}  // namespace catfast
