// A planned sequence of instructions over slots of memory, and the threads that run it.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/table.h"
#include "compute/instruction.h"

namespace rlcore {

// Instructions that one thread takes a tile of rows through, while that is in its cache. A shard is
// consecutive tiles; sums over rows go to one place per shard, so that they do not depend on which
// thread ran it.
struct Region {
  int64_t rows = 1, tile = 1, shards = 1;
  std::vector<Instruction> instructions;
  // Called after the instructions, on the thread that runs the program.
  std::function<void()> callback;

  int64_t tiles() const { return (rows + tile - 1) / tile; }
};

// Regions that may run at once if `work`, in multiply-adds, is enough to gain from threads. With a
// `work` of 0 they run in order.
struct Phase {
  std::vector<Region> regions;
  size_t work = 0;
};

// Where each slot's memory is for one run.
using Slots = std::span<std::byte* const>;

class Program {
 public:
  // Slot 0 is scratch memory, of which each thread has its own. Throws std::invalid_argument if
  // an operand could reach outside its slot.
  Program(std::vector<Phase> phases, std::vector<size_t> slot_bytes);

  size_t phases() const { return phases_.size(); }
  const Phase& phase(size_t index) const { return phases_[index]; }
  size_t slot_bytes(size_t slot) const { return slot_bytes_.at(slot); }
  size_t work() const { return work_; }

  // Runs the phases from `first` up to `end`. One caller at a time for the same memory.
  void run(Slots slots, size_t first, size_t end) const;
  // One tile of a region that sums over no rows. Any thread may call it, for tiles of its own.
  void run_tile(const Region& region, Slots slots, int64_t tile) const;

 private:
  struct Job {
    const Region* region;
    int64_t shard;
  };

  void check(const Region& region, const Instruction& instruction) const;
  void run_shard(Job job, Slots slots) const;

  std::vector<Phase> phases_;
  std::vector<std::vector<Job>> jobs_;
  std::vector<size_t> slot_bytes_;
  size_t work_ = 0;
};

// Zeroed bytes that start on a cache line.
class AlignedMemory {
 public:
  explicit AlignedMemory(size_t bytes = 0) : lines_((bytes + kCacheLine - 1) / kCacheLine) {}

  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }
  size_t size() const { return lines_.size() * kCacheLine; }

 private:
  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };
  std::vector<Line> lines_;
};

}  // namespace rlcore
