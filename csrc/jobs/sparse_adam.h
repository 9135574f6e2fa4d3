#pragma once

namespace catfast {

struct SparseAdamJob {};

}  // namespace catfast
