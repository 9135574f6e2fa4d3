// Threading on torch's pool, and sums whose order does not depend on it.
#pragma once

#include "math/portable.h"

namespace catfast {

// Defined once, outside the per-instruction-set files, which include nothing of torch's.
void run_in_parallel(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, void*),
                     void* state);

// Calls body(begin, end) on ranges that cover [0, count); on this thread if count <= grain.
template <class Body>
CATFAST_INLINE void parallel_for(int64_t count, int64_t grain, Body body) {
  if (count <= grain) return body(0, count);
  const auto call = [](int64_t begin, int64_t end, void* state) {
    (*static_cast<Body*>(state))(begin, end);
  };
  run_in_parallel(count, grain, call, &body);
}

// Adds `values` as a tree, overwriting them.
template <class T>
CATFAST_INLINE T pairwise_sum(T* values, int64_t count) {
  if (count == 0) return T{};
  for (; count > 1; count -= count / 2) {
    for (int64_t i = 0; i < count / 2; ++i) values[i] = values[i] + values[count - count / 2 + i];
  }
  return values[0];
}

}  // namespace catfast
