// A matrix times a vector, from either side, for a matrix of any stored type.
#pragma once

#include "cpu/vector.h"

namespace catfast::CATFAST_TARGET {

// `count` lines of `length` consecutive elements, `stride` elements apart. Several lines are read
// together, so that they share the loads and stores of the vector.
template <class Stored, class T>
struct Lines {
  const Stored* data;
  int64_t count, length, stride;
  int64_t ahead;  // elements from here to what the caller reads next, for prefetching

  // out[line] = line . vector
  void dot(const T* vector, T* out, bool prefetch) const {
    in_groups([&](auto size, int64_t line) {
      dot_group<size>(data + line * stride, vector, out + line, prefetch);
    });
  }

  // out += the sum of factors[line] * line
  void add_scaled(const T* factors, T* out, bool prefetch) const {
    in_groups([&](auto size, int64_t line) {
      add_group<size>(data + line * stride, factors + line, out, prefetch);
    });
  }

 private:
  static constexpr int kLanes = CATFAST_TARGET::kLanes<T>;
  using Vector = CATFAST_TARGET::Vector<T>;

  template <class Action>
  CATFAST_INLINE void in_groups(const Action& action) const {
    int64_t line = 0;
    for (; line + 8 <= count; line += 8) action(std::integral_constant<int, 8>{}, line);
    for (; line + 2 <= count; line += 2) action(std::integral_constant<int, 2>{}, line);
    if (line < count) action(std::integral_constant<int, 1>{}, line);
  }

  template <class From>
  static CATFAST_INLINE Vector load(const From* from) {
    return load_as<T>(from);
  }

  // A line's last vector overlaps the one before; this is true in the lanes that are new.
  CATFAST_INLINE auto new_lanes() const { return lane_numbers<T>() >= T(kLanes - length % kLanes); }

  CATFAST_INLINE void fetch_ahead(const Stored* at) const {
    // As a number, since the address may lie past the end.
    __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(at) + ahead * sizeof(Stored)), 0, 2);
  }

  template <int kSize>
  CATFAST_INLINE void dot_group(const Stored* lines, const T* vector, T* out, bool prefetch) const {
    if (length < kLanes) {
      T sums[kSize] = {};
      for (int64_t i = 0; i < length; ++i) {
        for (int k = 0; k < kSize; ++k) sums[k] += convert<T>(lines[k * stride + i]) * vector[i];
      }
      memcpy(out, sums, sizeof sums);
      return;
    }
    Vector sums[kSize] = {};
    for (int64_t i = 0; i + kLanes <= length; i += kLanes) {
      const Vector shared = load(vector + i);
#pragma GCC unroll 8
      for (int k = 0; k < kSize; ++k) {
        if (prefetch) fetch_ahead(lines + k * stride + i);
        sums[k] += load(lines + k * stride + i) * shared;
      }
    }
    if (length % kLanes != 0) {
      const int64_t i = length - kLanes;
      const Vector shared = load(vector + i);
#pragma GCC unroll 8
      for (int k = 0; k < kSize; ++k) {
        sums[k] = new_lanes() ? sums[k] + load(lines + k * stride + i) * shared : sums[k];
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < kSize; ++k) out[k] = lane_sum<T>(sums[k]);
  }

  template <int kSize>
  CATFAST_INLINE void add_group(const Stored* lines, const T* factors, T* out,
                                bool prefetch) const {
    T own[kSize];  // a copy that cannot alias `out`, and so stays in registers
    memcpy(own, factors, sizeof own);
    if (length < kLanes) {
      for (int64_t i = 0; i < length; ++i) {
        T total = 0;
        for (int k = 0; k < kSize; ++k) total += convert<T>(lines[k * stride + i]) * own[k];
        out[i] += total;
      }
      return;
    }
    const Lines self = *this;  // likewise
    const auto combined = [&](int64_t i) CATFAST_INLINE_LAMBDA {
      Vector total = load(lines + i) * own[0];
      if (prefetch) self.fetch_ahead(lines + i);
#pragma GCC unroll 8
      for (int k = 1; k < kSize; ++k) {
        if (prefetch) self.fetch_ahead(lines + k * self.stride + i);
        total += load(lines + k * self.stride + i) * own[k];
      }
      return total;
    };
    const auto add = [&](int64_t i, Vector change) CATFAST_INLINE_LAMBDA {
      change += load(out + i);
      memcpy(out + i, &change, sizeof change);
    };
    // Four vectors at a time, since each one's sum is a chain that waits on itself.
    using V = Vectors<T, 4>;
    int64_t i = 0;
    for (; i + V::kSize <= self.length; i += V::kSize) {
      constexpr typename V::template Place<true> kStart{0, V::kSize};
      V total = 0;
#pragma GCC unroll 8
      for (int k = 0; k < kSize; ++k) {
        const Stored* run = lines + k * self.stride + i;
        for (int at = 0; prefetch && at < V::kSize; at += 64 / sizeof(Stored))
          self.fetch_ahead(run + at);
        total = k == 0 ? kStart.load(run) * own[k] : total + kStart.load(run) * own[k];
      }
      kStart.store(kStart.load(out + i) + total, out + i);
    }
    for (; i + kLanes <= self.length; i += kLanes) add(i, combined(i));
    if (self.length % kLanes != 0) {
      add(self.length - kLanes, self.new_lanes() ? combined(self.length - kLanes) : Vector{});
    }
  }
};

}  // namespace catfast::CATFAST_TARGET
