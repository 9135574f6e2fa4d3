#include "ops/registry.h"

namespace catfast {

std::vector<Operator> many_labels_operators() { return {}; }

}  // namespace catfast
