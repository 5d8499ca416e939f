#include "base/isa.h"

#include <cstdlib>
#include <stdexcept>

namespace rlcore {

std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  names.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    names.push_back("avx512");
  }
#endif
  return names;
}

const std::string& active_isa() {
  static const std::string chosen = [] {
    const auto names = supported_isas();
    const char* forced = std::getenv("RLCORE_ISA");
    if (!forced || !*forced) return names.back();
    std::string listed;
    for (const auto& name : names) {
      if (name == forced) return name;
      listed += (listed.empty() ? "" : ", ") + name;
    }
    throw std::invalid_argument("RLCORE_ISA is '" + std::string(forced) +
                                "'; this CPU supports: " + listed);
  }();
  return chosen;
}

}  // namespace rlcore
