#pragma once

#include <span>

#include "rlcore/interface.h"

namespace rlcore {

// The built-in envs, as compiled for the active instruction set.
std::span<const EnvType> builtin_envs();

}  // namespace rlcore
