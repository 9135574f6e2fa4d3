#pragma once

namespace catfast {

struct Adam8bitJob {};

}  // namespace catfast
