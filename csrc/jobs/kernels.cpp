// The table of one target's kernels; compiled once for each target.
#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

#define CATFAST_ENTRY(function, Job) function,
#ifdef CATFAST_ON_CPU
const Kernels kKernels = {CATFAST_KERNELS(CATFAST_ENTRY) CATFAST_CPU_KERNELS(CATFAST_ENTRY)};
#else
const Kernels kKernels = {CATFAST_KERNELS(CATFAST_ENTRY)};
#endif

}  // namespace catfast::CATFAST_TARGET
