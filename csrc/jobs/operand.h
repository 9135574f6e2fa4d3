// Memory as kernels see it: a pointer, an element type and strides, with no torch in sight.
#pragma once

#include "math/narrow.h"

namespace catfast {

enum class Dtype : uint8_t {
  kFloat32,
  kFloat64,
  kBFloat16,
  kFloat16,
  kUInt8,  // and bool
  kInt8,
  kInt16,
  kInt32,
  kInt64,
};

CATFAST_INLINE bool is_floating(Dtype dtype) { return dtype <= Dtype::kFloat16; }
CATFAST_INLINE bool is_narrow(Dtype dtype) {
  return dtype == Dtype::kBFloat16 || dtype == Dtype::kFloat16;
}

// These call `action` with a zero of the dtype's C++ type. The pragma lets nvcc accept a host
// lambda as well as a device one.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Action>
CATFAST_INLINE auto with_floating(Dtype dtype, const Action& action) {
  if (dtype == Dtype::kFloat32) return action(float{});
  if (dtype == Dtype::kBFloat16) return action(BFloat16{});
  if (dtype == Dtype::kFloat16) return action(Float16{});
  return action(double{});
}

#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Action>
CATFAST_INLINE auto with_dtype(Dtype dtype, const Action& action) {
  if (is_floating(dtype)) return with_floating(dtype, action);
  if (dtype == Dtype::kUInt8) return action(uint8_t{});
  if (dtype == Dtype::kInt64) return action(int64_t{});
  if (dtype == Dtype::kInt32) return action(int32_t{});
  if (dtype == Dtype::kInt16) return action(int16_t{});
  return action(int8_t{});
}

// Consecutive floating elements. A null pointer means that the argument is absent.
struct Buffer {
  void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;

  CATFAST_INLINE double get(int64_t index = 0) const {
    return with_floating(dtype, [&](auto zero) {
      return convert<double>(static_cast<const decltype(zero)*>(data)[index]);
    });
  }

  CATFAST_INLINE double get_or(double absent) const { return data ? get() : absent; }

  CATFAST_INLINE void set(double value, int64_t index = 0) const {
    with_floating(dtype, [&](auto zero) {
      static_cast<decltype(zero)*>(data)[index] = convert<decltype(zero)>(value);
    });
  }
};

// An input of any layout, addressed by the position in the job's flat order. Axes run from the
// innermost outwards; broadcast outer axes are left out, so that positions wrap at `period`.
// An absent operand reads as 1.
struct Operand {
  static constexpr int kMaxRank = 6;

  const void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;
  int rank = 0;
  int64_t period = 1;
  int64_t sizes[kMaxRank] = {1}, strides[kMaxRank] = {0};

  // Where the position lies, in elements from `data`.
  template <class Index>
  CATFAST_INLINE int64_t offset(Index position) const {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; ++axis) {
      offset += int64_t(position % Index(sizes[axis])) * strides[axis];
      position /= Index(sizes[axis]);
    }
    return offset;
  }

  template <class T>
  CATFAST_INLINE T at_offset(int64_t offset) const {
    if (!data) return 1;
    return with_dtype(dtype, [&](auto zero) {
      return convert<T>(static_cast<const decltype(zero)*>(data)[offset]);
    });
  }
};

}  // namespace catfast
