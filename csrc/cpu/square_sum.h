// The sum of the squares of a run of elements.
#pragma once

#include "jobs/square_sum.h"

namespace catfast::CATFAST_TARGET {

double square_sum_of(Dtype dtype, const void* data, int64_t first, int count);

}  // namespace catfast::CATFAST_TARGET
