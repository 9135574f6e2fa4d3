#include "ops/registry.h"

namespace catfast {

std::vector<Operator> adam_8bit_operators() { return {}; }

}  // namespace catfast
