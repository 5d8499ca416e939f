#include "compute/program.h"

#include <algorithm>
#include <stdexcept>

#include "compute/parallel.h"

namespace rlcore {
namespace {

constexpr int64_t padded(int64_t count) { return (count + kPadding - 1) / kPadding * kPadding; }

std::byte* thread_scratch(size_t bytes) {
  thread_local AlignedMemory scratch;
  if (scratch.size() < bytes) scratch = AlignedMemory(bytes);
  return scratch.data();
}

// Calls visit(call) at each place on the axes from `inner` up to `axis`.
template <class Visit>
void loop(const Call& call, size_t inner, size_t axis, Visit visit) {
  if (axis <= inner) return visit(call);
  const Instruction& in = call.instruction;
  Call moved = call;
  for (int64_t at = 0;;) {
    loop(moved, inner, axis - 1, visit);
    if (++at == in.sizes[axis - 1]) return;
    for (size_t o = 0; o < in.operand_count; ++o)
      moved.data[o] += in.operands[o].strides[axis - 1] * size_of(in.operands[o].type);
    moved.fresh &= in.operands[0].strides[axis - 1] != 0;
  }
}

void clear_padding(const Call& call) {
  const int64_t item = size_of(call.instruction.operands[0].type);
  std::memset(call.data[0] + call.count * item, 0, (padded(call.count) - call.count) * item);
}

struct Place {
  int64_t tile, shard;
  bool starts_shard;
};

void execute(const Region& region, Slots slots, std::byte* scratch, Place place) {
  const int64_t rows = std::min(region.tile, region.rows - place.tile * region.tile);
  for (const Instruction& in : region.instructions) {
    const int64_t count = in.tiled ? rows : in.sizes[0];
    Call call{in,
              {},
              in.padded ? padded(count) : count,
              in.accumulate == Accumulate::kNever ||
                  (in.accumulate == Accumulate::kAfterFirstTile && place.starts_shard)};
    for (size_t o = 0; o < in.operand_count; ++o) {
      const Operand& operand = in.operands[o];
      if (operand.slot < 0) continue;
      call.data[o] = (operand.slot ? slots[operand.slot] : scratch) + operand.offset +
                     place.tile * operand.tile_step + place.shard * operand.shard_step;
    }
    if (in.axes <= in.kernel.axes) {
      in.kernel.run(call);
    } else {
      loop(call, in.kernel.axes, in.axes, in.kernel.run);
    }
    if (in.clears_padding && count % kPadding) loop(call, 1, in.axes, clear_padding);
  }
}

void require(bool condition) {
  if (!condition) throw std::invalid_argument("an instruction does not fit its program's memory");
}

}  // namespace

Program::Program(std::vector<Phase> phases, std::vector<size_t> slot_bytes)
    : phases_(std::move(phases)), slot_bytes_(std::move(slot_bytes)) {
  require(!slot_bytes_.empty());
  for (const Phase& phase : phases_) {
    work_ += phase.work;
    std::vector<Job>& jobs = jobs_.emplace_back();
    for (const Region& region : phase.regions) {
      require(region.rows > 0 && region.tile > 0 && region.shards > 0);
      require(region.shards <= region.tiles() && !(region.callback && phase.work));
      for (const Instruction& instruction : region.instructions) check(region, instruction);
      for (int64_t shard = 0; shard < region.shards; ++shard) jobs.push_back({&region, shard});
    }
  }
}

void Program::check(const Region& region, const Instruction& in) const {
  require(in.kernel.run && in.axes <= kMaxAxes && in.operand_count <= kMaxOperands);
  // The last tile lies furthest on, but the one before it may be the longer.
  for (int64_t tile = std::max<int64_t>(region.tiles() - 2, 0); tile < region.tiles(); ++tile) {
    const int64_t count =
        in.tiled ? std::min(region.tile, region.rows - tile * region.tile) : in.sizes[0];
    for (const Operand& operand : std::span(in.operands, in.operand_count)) {
      if (operand.slot < 0) continue;
      const bool is_output = &operand == in.operands;
      int64_t last = 0;
      for (size_t axis = 0; axis < kMaxAxes; ++axis) {
        int64_t size = axis ? in.sizes[axis] : count;
        require(size > 0 && operand.strides[axis] >= 0);
        if (axis == 0 && (in.padded || (is_output && in.clears_padding))) size = padded(size);
        last += (size - 1) * operand.strides[axis];
      }
      if (in.indexed_size && &operand == in.operands + in.indexed_operand)
        last += (in.indexed_size - 1) * in.indexed_stride;
      require(operand.offset >= 0 && operand.tile_step >= 0 && operand.shard_step >= 0);
      const int64_t end = operand.offset + tile * operand.tile_step +
                          (region.shards - 1) * operand.shard_step +
                          (last + 1) * size_of(operand.type);
      require(static_cast<size_t>(end) <= slot_bytes_.at(operand.slot));
    }
  }
}

void Program::run(Slots slots, size_t first, size_t end) const {
  for (size_t index = first; index < end; ++index) {
    const std::vector<Job>& jobs = jobs_[index];
    for_each_job(jobs.size(), phases_[index].work, [&](size_t j) { run_shard(jobs[j], slots); });
  }
}

void Program::run_shard(Job job, Slots slots) const {
  const Region& region = *job.region;
  std::byte* scratch = thread_scratch(slot_bytes_[0]);
  const int64_t first = job.shard * region.tiles() / region.shards;
  for (int64_t tile = first; tile < (job.shard + 1) * region.tiles() / region.shards; ++tile)
    execute(region, slots, scratch, {tile, job.shard, tile == first});
  if (region.callback) region.callback();
}

void Program::run_tile(const Region& region, Slots slots, int64_t tile) const {
  execute(region, slots, thread_scratch(slot_bytes_[0]), {tile, 0, true});
}

}  // namespace rlcore
