#pragma once

namespace catfast {

struct ManyLabelsJob {};

}  // namespace catfast
