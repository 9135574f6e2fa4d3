// The table of one target's kernels; compiled once for each target.
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

#define CATFAST_ENTRY(function, Job) function,
const Kernels kKernels = {CATFAST_KERNELS(CATFAST_ENTRY)};

}  // namespace catfast::CATFAST_TARGET
