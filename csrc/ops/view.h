// A tensor's metadata, read once through the stable ABI.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <ostream>
#include <vector>

#include "jobs/operand.h"
#include "ops/check.h"

namespace catfast {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

// Sizes or strides, borrowed.
struct Extents {
  const int64_t* values = nullptr;
  int64_t rank = 0;

  Extents() = default;
  Extents(const int64_t* values, int64_t rank) : values(values), rank(rank) {}
  Extents(const std::vector<int64_t>& list) : values(list.data()), rank(list.size()) {}

  int64_t operator[](int64_t axis) const { return values[axis]; }
  bool operator==(Extents other) const {
    if (rank != other.rank) return false;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (values[axis] != other[axis]) return false;
    }
    return true;
  }
};

struct Device {
  int32_t type, index;

  bool operator==(Device other) const { return type == other.type && index == other.index; }
  bool is_cpu() const { return type == aoti_torch_device_type_cpu(); }
};

// One of torch's dtypes, and how the kernels read it.
struct ElementType {
  int32_t code;
  const char* name;
  std::optional<Dtype> dtype;  // of each part, for a complex type; empty where unsupported
  int bytes;
  bool complex = false;

  static const ElementType& of(Dtype dtype);
  bool is_real() const { return dtype && !complex; }
  bool is_real_floating() const { return is_real() && is_floating(*dtype); }
};

std::ostream& operator<<(std::ostream& out, Extents extents);
std::ostream& operator<<(std::ostream& out, Device device);

// Borrows the tensor. `name` is for messages.
class View {
 public:
  View(AtenTensorHandle handle, const char* name);
  View(const Tensor& tensor, const char* name) : View(tensor.get(), name) {}

  AtenTensorHandle handle;
  const char* name;
  const ElementType* type;
  Device device;
  Extents sizes, strides;
  int64_t numel;

  // Only after one of the type checks below.
  Dtype dtype() const { return *type->dtype; }
  const void* data() const;
  void* mutable_data() const;
  Buffer input_buffer() const { return {const_cast<void*>(data()), dtype()}; }
  Buffer output_buffer() const { return {mutable_data(), dtype()}; }

  // The elements fill one block of memory, in whatever order of axes.
  bool is_dense() const;
  bool is_contiguous() const;
  // For equal sizes: equal elements lie at equal offsets.
  bool is_laid_out_as(const View& other) const;
  // The addresses of the first byte and of that after the last.
  std::pair<uintptr_t, uintptr_t> span() const;
  // The axes longer than 1, from the smallest stride to the largest.
  std::vector<int64_t> memory_order() const;

  const View& require_floating() const;
  const View& require_real() const;
  const View& require_dtype(Dtype dtype) const;
  const View& require_one_element() const;
  const View& require_device_of(const View& other) const;
  const View& require_sizes_of(const View& other) const;
  const View& require_broadcasts_to(const View& other) const;
  const View& require_writable() const;
};

// Owns the tensors of a `Tensor[]` argument. A vector of Tensor would allocate for each.
class TensorList {
 public:
  using Handles = std::vector<AtenTensorHandle>;

  explicit TensorList(Handles&& handles) : handles_(std::move(handles)) {}
  TensorList(const TensorList&) = delete;
  ~TensorList();

  int64_t size() const { return handles_.size(); }
  View view(int64_t index, const char* name) const { return {handles_[index], name}; }

 private:
  Handles handles_;
};

}  // namespace catfast
