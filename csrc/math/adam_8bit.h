// Adam's moments in one byte each. docs/adam.md describes the format.
//
// Both are kept on grids of floats that do not depend on the block. A block's windows only choose
// how fine a grid is, and which part of it the 256 codes reach.
#pragma once

#include "math/adam.h"

namespace catfast {

constexpr int kCodeBlock = 256;

// The CPU's vectors overload this.
CATFAST_INLINE int32_t zero_with(int32_t code, int32_t value) { return code == 0 ? 0 : value; }

template <class Byte>
CATFAST_INLINE Byte saturated(int32_t code) {
  constexpr int32_t kLowest = std::is_signed_v<Byte> ? -128 : 0;
  return Byte(at_most(at_least(code, kLowest), kLowest + 255));
}

// Rounding up or down by chance keeps changes that are smaller than one step of a code. The chances
// follow from the element and the step's number, so that resumed runs and all replicas agree.
struct Dither {
  uint32_t step;

  // The multiples of an irrational number spread evenly, which follows a steady decay with less
  // noise. Over longer stretches than these they would speed it up.
  CATFAST_INLINE uint32_t second(uint32_t place) const {
    return spread(place) + scrambled(~(step / 32)) + step * 0x9e3779b9;
  }

  // Between -1/2 and 1/2. A first moment remembers its last roundings, so these must be unrelated.
  CATFAST_INLINE float first(uint32_t place) const {
    return (float(int32_t(spread(place) + scrambled(step)) >> 16) + 0.5f) * 0x1p-16f;
  }

  // One of the two nearest numbers that Stored holds.
  template <class Stored>
  CATFAST_INLINE float rounded(float param, uint32_t index) const {
    constexpr int kLostBits = 23 - Residual<Stored>::kMantissaBits;
    const uint32_t chance = (spread(index) + step * 0x6a09e667) >> (32 - kLostBits);
    // float16's subnormal numbers are spaced like those of its lowest binade.
    const float size = magnitude(param);
    const float lift = std::is_same_v<Stored, Float16> && size < 0x1p-14f ? 0x1p-14f : 0;
    const uint32_t bits = at_most(bit_cast<uint32_t>(size + lift), 0x7fc00000u);  // NaN stays NaN
    const float cut = bit_cast<float>((bits + chance) >> kLostBits << kLostBits) - lift;
    return bit_cast<float>(bit_cast<uint32_t>(cut) | (bit_cast<uint32_t>(param) & 0x80000000));
  }

  static CATFAST_INLINE uint32_t spread(uint32_t index) { return index * 0xc13fa9a9; }

  static CATFAST_INLINE uint32_t scrambled(uint32_t bits) {
    bits *= 0x9e3779b9;
    bits = (bits ^ (bits >> 15)) * 0x85ebca6b;
    return (bits ^ (bits >> 13)) * 0xc2b2ae35;
  }
};

// Moments that overflowed start again from zero, and so cannot coarsen their neighbours.
constexpr uint32_t kOverflowBits = 253u << 23;
CATFAST_INLINE void forget_overflow(float& first, float& second) {
  if (bit_cast<uint32_t>(second) >= kOverflowBits) first = second = 0;
}

// What a block's windows must reach. The bits of a float are nearly its logarithm.
template <class V>
struct Reach {
  using Unsigned = decltype(bits_as<uint32_t>(V{}));
  using Signed = decltype(bits_as<int32_t>(V{}));

  Unsigned top, below;  // the largest second moment, and one less than the smallest above zero
  Signed ratio;         // twice the largest first moment's bits less its anchor's

  static CATFAST_INLINE Reach of(const V& first, const V& second) {
    const Unsigned bits = bits_as<uint32_t>(second), below = bits - 1u;
    const Unsigned twice = bits_as<uint32_t>(first) + bits_as<uint32_t>(first);
    return {bits, below, bits_as<int32_t>(twice - (below & 0x7f000000u))};
  }

  CATFAST_INLINE Reach operator+(const Reach& other) const {
    return {larger(top, other.top), smaller(below, other.below), larger(ratio, other.ratio)};
  }
};

// A second moment's bits are `base + (code << shift)`, and code 0 is zero. A first moment is its
// code times a power of two that follows the second's root, so that each element has its own scale.
struct Windows {
  uint32_t first;   // added to the bits of that power of two
  uint32_t second;  // base | shift

  static constexpr int kFinest = 16, kCoarsest = 23;

  static CATFAST_INLINE Windows around(const Reach<float>& reach) {
    // The moments of idle elements decay without end. Far below eps², they are let go.
    const int32_t top = reach.top, negligible = at_most(top - (60 << 23), (127 - 70) << 23);
    const int32_t bottom = at_least(int32_t(reach.below + 1), negligible);
    const auto last = [top](int shift) CATFAST_INLINE_LAMBDA { return -(-top >> shift); };
    int shift = kFinest;
    for (int finer = kFinest; finer < kCoarsest; ++finer) {
      shift += last(finer) - (bottom >> finer) > 254;
    }
    constexpr int32_t kBitsOf127 = 0x037e0000;  // less those of 1
    const int32_t binades = -((kBitsOf127 - (reach.ratio >> 1)) >> 23);
    return {uint32_t(at_most(at_least(binades, 1), 64) << 23),
            uint32_t(at_least(last(shift) - 255, 0) << shift | shift)};
  }

  CATFAST_INLINE int shift() const { return second & 31; }
  CATFAST_INLINE uint32_t base() const { return second & ~31u; }

  template <class Unsigned>
  static CATFAST_INLINE Unsigned anchor(const Unsigned& second_bits) {
    return (second_bits >> 1) & 0x7f800000u;
  }

  template <class V, class Signed>
  CATFAST_INLINE void decode(const Signed& first_code, const Signed& second_code, V& first_moment,
                             V& second_moment) const {
    const auto bits = (bits_as<uint32_t>(second_code) << shift()) + base();
    second_moment = bits_as<float>(zero_with(second_code, bits_as<int32_t>(bits)));
    const auto unit = anchor(bits_as<uint32_t>(second_moment)) + first;
    first_moment = as_real(first_code) * bits_as<float>(unit);
  }

  // The codes must be saturated as they are narrowed to bytes.
  template <class V, class Unsigned, class Signed>
  CATFAST_INLINE void encode(const V& first_moment, const V& second_moment, const V& first_dither,
                             const Unsigned& second_dither, Signed& first_code,
                             Signed& second_code) const {
    const Unsigned bits = bits_as<uint32_t>(second_moment) + (second_dither >> (32 - shift()));
    second_code = bits_as<int32_t>(bits - base()) >> shift();
    const V per_unit = bits_as<float>(((254u << 23) - first) - anchor(bits));
    first_code = nearest_short(first_moment * per_unit + first_dither);
  }
};

}  // namespace catfast
