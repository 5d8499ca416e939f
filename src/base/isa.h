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

// For a function that is compiled into each instruction set's namespace.
#define RLCORE_DECLARE_PER_ISA(declaration) \
  namespace baseline {                      \
  declaration;                              \
  }                                         \
  namespace avx2 {                          \
  declaration;                              \
  }                                         \
  namespace avx512 {                        \
  declaration;                              \
  }                                         \
  static_assert(true)

#if defined(__x86_64__)
#define RLCORE_FOR_ACTIVE_ISA(call) \
  (active_isa() == "avx512" ? avx512::call : active_isa() == "avx2" ? avx2::call : baseline::call)
#else
#define RLCORE_FOR_ACTIVE_ISA(call) baseline::call
#endif
