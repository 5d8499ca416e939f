#include "kernels/vector_ops.h"

#include "base/isa.h"

namespace rlcore {

RLCORE_DECLARE_PER_ISA(const VectorOps& vector_ops());

const VectorOps& vector_ops() {
  static const VectorOps& chosen = RLCORE_FOR_ACTIVE_ISA(vector_ops());
  return chosen;
}

}  // namespace rlcore
