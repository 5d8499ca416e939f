#include "base/isa.h"
#include "envs/builtin.h"

namespace rlcore {

RLCORE_DECLARE_PER_ISA(std::span<const EnvType> builtin_envs());

std::span<const EnvType> builtin_envs() { return RLCORE_FOR_ACTIVE_ISA(builtin_envs()); }

}  // namespace rlcore
