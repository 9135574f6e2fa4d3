#include "jobs/many_labels.h"

#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

void many_labels(const ManyLabelsJob&, Context&) {}

}  // namespace catfast::CATFAST_TARGET
