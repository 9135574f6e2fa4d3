// The choice of instruction set.
#pragma once

#include <string>
#include <vector>

namespace catfast {

// Those that this build holds and this processor runs, the fastest last.
std::vector<std::string> supported_isas();

std::string current_isa();
void set_isa(const std::string& name);

}  // namespace catfast
