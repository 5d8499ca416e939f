#include "compute/instruction.h"

#include <stdexcept>
#include <string>

#include "base/isa.h"

namespace rlcore {

RLCORE_DECLARE_PER_ISA(Kernel find_elementwise(const char*, Type));
RLCORE_DECLARE_PER_ISA(Kernel find_movement(const char*, Type, Type));
RLCORE_DECLARE_PER_ISA(Kernel find_reduction(const char*, Type));
RLCORE_DECLARE_PER_ISA(Kernel find_product(const char*));
RLCORE_DECLARE_PER_ISA(float burn(size_t));

void throw_bad_index(int64_t index, int64_t size) {
  throw std::out_of_range("index " + std::to_string(index) +
                          " is out of bounds for an axis of size " + std::to_string(size));
}

void throw_division_by_zero() { throw std::runtime_error("integer division by zero"); }

Kernel find_kernel(const char* name, Type output, Type input) {
  for (const Kernel kernel : {RLCORE_FOR_ACTIVE_ISA(find_movement(name, output, input)),
                              RLCORE_FOR_ACTIVE_ISA(find_elementwise(name, input)),
                              RLCORE_FOR_ACTIVE_ISA(find_reduction(name, input))}) {
    if (kernel.run) return kernel;
  }
  return input == Type::kF32 ? RLCORE_FOR_ACTIVE_ISA(find_product(name)) : Kernel{};
}

float burn(size_t operations) { return RLCORE_FOR_ACTIVE_ISA(burn(operations)); }

}  // namespace rlcore
