// One step of a program: a kernel, a nest of loops, and where its operands lie in those loops.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rlcore {

// Arithmetic is done in the first three. The others are only copied and converted.
enum class Type : uint8_t { kF32, kF64, kI64, kBool, kU8, kI8, kI16, kU16, kI32, kU32, kU64 };

[[gnu::always_inline]] constexpr int64_t size_of(Type type) {
  constexpr int8_t kSizes[] = {4, 8, 8, 1, 1, 1, 2, 2, 4, 4, 8};
  return kSizes[static_cast<size_t>(type)];
}

inline constexpr size_t kMaxAxes = 6, kMaxOperands = 6;
// Tiles and padded rows are multiples of this many items, on every instruction set.
inline constexpr int64_t kPadding = 16;

struct Operand {
  // In bytes: where it starts in its slot, and how far it moves for each tile and each shard.
  int64_t offset = 0, tile_step = 0, shard_step = 0;
  // In items, with the innermost axis first.
  int32_t strides[kMaxAxes] = {};
  // Negative for an optional operand that is left out.
  int32_t slot = -1;
  Type type = Type::kF32;
};

struct Instruction;

// What a kernel is given for one pass over its own axes.
struct Call {
  const Instruction& instruction;
  std::byte* data[kMaxOperands];
  // The length of axis 0, which in a batch's last tile is less than sizes[0].
  int64_t count;
  // A reduction overwrites its output if this is set, and otherwise adds to it.
  bool fresh;
};

struct Kernel {
  void (*run)(const Call&) = nullptr;
  // How many of the innermost axes it loops over itself.
  uint32_t axes = 0;
};

enum class Accumulate : uint8_t { kNever, kAfterFirstTile, kAlways };

// What a product does to its sums before storing them. The gradients read one more operand.
enum class Epilogue : uint8_t { kNone, kRelu, kReluGradient, kTanhGradient };

// Operand 0 is the output. Where its stride is 0, that axis is reduced over.
struct Instruction {
  Kernel kernel;
  uint32_t axes = 0, operand_count = 0;
  int32_t sizes[kMaxAxes] = {1, 1, 1, 1, 1, 1};
  // Axis 0 is the rows of a tile.
  bool tiled = false;
  // Axis 0 may be rounded up to kPadding, since every operand has room for that.
  bool padded = false;
  // The output has such room and the kernel leaves it unwritten. It is zeroed, since stale bytes
  // read as subnormal floats would slow later products down.
  bool clears_padding = false;
  Accumulate accumulate = Accumulate::kNever;
  Epilogue epilogue = Epilogue::kNone;
  // The axis that a gather's source or a scatter's output is indexed along.
  int64_t indexed_operand = 0, indexed_size = 0, indexed_stride = 0;
  Operand operands[kMaxOperands];
};

// Out of line, so that the kernels instantiate nothing of the standard library: the linker could
// pick such code for a CPU that lacks its instructions.
[[noreturn]] void throw_bad_index(int64_t index, int64_t size);
[[noreturn]] void throw_division_by_zero();

// The active instruction set's kernel of this name for these types, or one whose `run` is null.
Kernel find_kernel(const char* name, Type output, Type input);

// Does this many floating-point operations as fast as a core can, as a yardstick for the kernels.
float burn(size_t operations);

}  // namespace rlcore
