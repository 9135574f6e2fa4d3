#include "ops/registry.h"

namespace catfast {

std::vector<Operator> sparse_adam_operators() { return {}; }

}  // namespace catfast
