#include "base/isa.h"
#include "envs/env.h"

namespace rlcore {

namespace baseline {
std::span<const EnvType> builtin_envs();
}
namespace avx2 {
std::span<const EnvType> builtin_envs();
}
namespace avx512 {
std::span<const EnvType> builtin_envs();
}

std::span<const EnvType> builtin_envs() {
#if defined(__x86_64__)
  if (active_isa() == "avx512") return avx512::builtin_envs();
  if (active_isa() == "avx2") return avx2::builtin_envs();
#endif
  return baseline::builtin_envs();
}

}  // namespace rlcore
