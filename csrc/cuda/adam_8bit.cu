#include "jobs/adam_8bit.h"

#include "jobs/kernels.h"

namespace catfast::CATFAST_TARGET {

void adam_8bit(const Adam8bitJob&, Context&) {}

}  // namespace catfast::CATFAST_TARGET
