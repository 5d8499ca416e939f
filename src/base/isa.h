// The run-time choice of instruction set.
#pragma once

#include <string>
#include <vector>

namespace rlcore {

// The instruction sets that this build and this CPU share, narrowest first.
std::vector<std::string> supported_isas();

// The one named by RLCORE_ISA, or else the widest. Throws if the name is not a supported one.
const std::string& active_isa();

}  // namespace rlcore
