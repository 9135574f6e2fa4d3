#include "jobs/sparse_adam.h"

#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

void sparse_adam(const SparseAdamJob&, Context&) {}

}  // namespace catfast::CATFAST_TARGET
