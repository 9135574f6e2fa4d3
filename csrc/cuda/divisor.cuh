// Division by a number that the host knows. A GPU has no instruction that divides integers.
#pragma once

#include "cuda/launch.cuh"

namespace catfast::CATFAST_TARGET {

// Multiplies by the reciprocal, rounded up to one bit more than Index has; that leading bit is
// the addition in `quotient`. Index is unsigned, and neither number may use its highest bit.
template <class Index>
class Divisor {
 public:
  Divisor() = default;

  explicit Divisor(int64_t value) : value_(Index(value)) {
    while (Index(1) << shift_ < value_) ++shift_;
    const unsigned __int128 excess = (Index(1) << shift_) - value_;
    multiplier_ = Index((excess << 8 * sizeof(Index)) / value_) + 1;
  }

  __device__ __forceinline__ Index quotient(Index number) const {
    if constexpr (sizeof(Index) == 4) {
      return (__umulhi(number, multiplier_) + number) >> shift_;
    } else {
      return (__umul64hi(number, multiplier_) + number) >> shift_;
    }
  }

  __device__ __forceinline__ Index remainder(Index number) const {
    return number - quotient(number) * value_;
  }

 private:
  Index value_ = 1, multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace catfast::CATFAST_TARGET
