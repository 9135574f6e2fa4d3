#include "ops/view.h"

#include <algorithm>

// From Python's stable ABI. Python loads both libraries, so the loader finds these.
extern "C" int PyGILState_Ensure();
extern "C" void PyGILState_Release(int state);

namespace catfast {
namespace {

// The first entries are in Dtype's order.
const ElementType kTypes[] = {
    {aoti_torch_dtype_float32(), "float32", Dtype::kFloat32, 4},
    {aoti_torch_dtype_float64(), "float64", Dtype::kFloat64, 8},
    {aoti_torch_dtype_bfloat16(), "bfloat16", Dtype::kBFloat16, 2},
    {aoti_torch_dtype_float16(), "float16", Dtype::kFloat16, 2},
    {aoti_torch_dtype_uint8(), "uint8", Dtype::kUInt8, 1},
    {aoti_torch_dtype_int8(), "int8", Dtype::kInt8, 1},
    {aoti_torch_dtype_int16(), "int16", Dtype::kInt16, 2},
    {aoti_torch_dtype_int32(), "int32", Dtype::kInt32, 4},
    {aoti_torch_dtype_int64(), "int64", Dtype::kInt64, 8},
    {aoti_torch_dtype_bool(), "bool", Dtype::kUInt8, 1},
    {aoti_torch_dtype_complex64(), "complex64", Dtype::kFloat32, 8, true},
    {aoti_torch_dtype_complex128(), "complex128", Dtype::kFloat64, 16, true},
};
const ElementType kUnsupported{-1, "an unsupported dtype", std::nullopt, 0};
const int32_t kStrided = aoti_torch_layout_strided();

const ElementType* type_of(int32_t code) {
  for (const ElementType& type : kTypes) {
    if (type.code == code) return &type;
  }
  return &kUnsupported;
}

}  // namespace

const ElementType& ElementType::of(Dtype dtype) { return kTypes[int(dtype)]; }

std::ostream& operator<<(std::ostream& out, Extents extents) {
  out << '(';
  for (int64_t axis = 0; axis < extents.rank; ++axis) out << (axis ? ", " : "") << extents[axis];
  return out << (extents.rank == 1 ? ",)" : ")");
}

std::ostream& operator<<(std::ostream& out, Device device) {
  if (device.is_cpu()) return out << "cpu";
  if (device.type == aoti_torch_device_type_cuda()) return out << "cuda:" << device.index;
  if (device.type == aoti_torch_device_type_meta()) return out << "meta";
  return out << "another kind of device";
}

View::View(AtenTensorHandle handle, const char* name) : handle(handle), name(name) {
  int32_t layout, code;
  int64_t rank, *size_values, *stride_values;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_layout(handle, &layout));
  CATFAST_REQUIRE(layout == kStrided, name, " must be a dense tensor, got a sparse one");
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(handle, &code));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(handle, &device.type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(handle, &device.index));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(handle, &rank));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(handle, &size_values));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(handle, &stride_values));
  type = type_of(code);
  sizes = {size_values, rank};
  strides = {stride_values, rank};
  numel = 1;
  for (int64_t axis = 0; axis < rank; ++axis) numel *= sizes[axis];
}

const void* View::data() const {
  const void* data;
  TORCH_ERROR_CODE_CHECK(torch_get_const_data_ptr(handle, &data));
  CATFAST_REQUIRE(data || numel == 0, name, " has no memory behind it");
  return data;
}

void* View::mutable_data() const {
  void* data;
  TORCH_ERROR_CODE_CHECK(torch_get_mutable_data_ptr(handle, &data));
  CATFAST_REQUIRE(data || numel == 0, name, " has no memory behind it");
  return data;
}

bool View::is_contiguous() const {
  int64_t expected = 1;
  for (int64_t axis = sizes.rank - 1; axis >= 0; expected *= sizes[axis--]) {
    if (sizes[axis] != 1 && strides[axis] != expected) return numel == 0;
  }
  return true;
}

bool View::is_dense() const {
  if (is_contiguous()) return true;
  int64_t expected = 1;
  for (int64_t axis : memory_order()) {
    if (strides[axis] != expected) return false;
    expected *= sizes[axis];
  }
  return true;
}

bool View::is_laid_out_as(const View& other) const {
  for (int64_t axis = 0; axis < sizes.rank; ++axis) {
    if (sizes[axis] != 1 && strides[axis] != other.strides[axis]) return numel == 0;
  }
  return true;
}

std::pair<uintptr_t, uintptr_t> View::span() const {
  if (numel == 0) return {};
  int64_t reach = 1;
  for (int64_t axis = 0; axis < sizes.rank; ++axis) reach += (sizes[axis] - 1) * strides[axis];
  const auto first = reinterpret_cast<uintptr_t>(data());
  return {first, first + reach * type->bytes};
}

std::vector<int64_t> View::memory_order() const {
  std::vector<int64_t> order;
  order.reserve(sizes.rank);
  for (int64_t axis = sizes.rank - 1; axis >= 0; --axis) {
    if (sizes[axis] != 1) order.push_back(axis);
  }
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return strides[a] != strides[b] ? strides[a] < strides[b] : a > b;
  });
  return order;
}

const View& View::require_floating() const {
  CATFAST_REQUIRE(type->is_real_floating(), name,
                  " must be float64, float32, bfloat16 or float16, got ", type->name);
  return *this;
}

const View& View::require_real() const {
  CATFAST_REQUIRE(type->is_real(), name, " must be floating, bool, uint8 or a signed integer, got ",
                  type->name);
  return *this;
}

const View& View::require_dtype(Dtype dtype) const {
  const ElementType& wanted = ElementType::of(dtype);
  CATFAST_REQUIRE(type == &wanted, name, " must be ", wanted.name, ", got ", type->name);
  return *this;
}

const View& View::require_one_element() const {
  CATFAST_REQUIRE(numel == 1, name, " must have one element, got shape ", sizes);
  return *this;
}

const View& View::require_device_of(const View& other) const {
  CATFAST_REQUIRE(device == other.device, name, " is on ", device, " but ", other.name, " is on ",
                  other.device);
  return *this;
}

const View& View::require_sizes_of(const View& other) const {
  CATFAST_REQUIRE(sizes == other.sizes, name, " has shape ", sizes, " but ", other.name,
                  " has shape ", other.sizes);
  return *this;
}

const View& View::require_broadcasts_to(const View& other) const {
  const int64_t missing = other.sizes.rank - sizes.rank;
  bool fits = missing >= 0;
  for (int64_t axis = 0; fits && axis < sizes.rank; ++axis) {
    fits = sizes[axis] == 1 || sizes[axis] == other.sizes[missing + axis];
  }
  CATFAST_REQUIRE(fits, name, " has shape ", sizes, ", which does not broadcast to the shape ",
                  other.sizes, " of ", other.name);
  return *this;
}

const View& View::require_writable() const {
  for (int64_t axis = 0; axis < sizes.rank; ++axis) {
    CATFAST_REQUIRE(strides[axis] != 0 || sizes[axis] <= 1 || numel == 0, name,
                    " is expanded, so its elements share memory; clone it first");
  }
  return *this;
}

TensorList::~TensorList() {
  if (handles_.empty()) return;
  // torch takes the interpreter lock whenever a tensor loses its last reference from C++. Holding
  // it throughout saves a wait for each.
  const int lock = PyGILState_Ensure();
  for (AtenTensorHandle handle : handles_) aoti_torch_delete_tensor_object(handle);
  PyGILState_Release(lock);
}

}  // namespace catfast
