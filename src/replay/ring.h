// The slots of a replay buffer.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/table.h"
#include "replay/sum_tree.h"

namespace rlcore {

// Counts every slot ever taken. It names a slot together with the generation of its contents.
using Serial = int64_t;

// The start of a slot. The observation's leaves follow it, then the action's.
struct Record {
  enum Flag : uint32_t {
    // The action, the reward and `next` are filled in. Without it, a slot is only an observation:
    // an episode's last, or the newest of a stream.
    kTransition = 1,
    kTerminated = 2,
    kTruncated = 4,
  };

  uint32_t flags;
  Slot next;  // holds the next observation, and is always newer than this one
  float reward;
};

// One ring that all streams fill in order of arrival, so the oldest data goes first however
// unevenly they write. A stream's steps are chained through Record::next. Since a chain only leads
// to newer slots, it is whole for as long as its start is.
class Ring {
 public:
  Ring(std::span<const size_t> obs_bytes, std::span<const size_t> action_bytes, size_t slots);
  void bind(std::byte* memory) { memory_ = memory; }

  size_t slots() const { return slots_; }
  size_t bytes_needed() const { return round_up(slots_ * stride_, kCacheLine); }
  size_t record_bytes() const { return stride_; }
  Slot slot_of(Serial serial) const {
    return static_cast<Slot>(static_cast<uint64_t>(serial) % slots_);
  }

  Record& operator[](Slot slot) const { return *reinterpret_cast<Record*>(start(slot)); }

  void write_obs(Slot slot, Columns from, size_t row) const {
    write(start(slot) + sizeof(Record), from, row);
  }
  void write_action(Slot slot, Columns from, size_t row) const {
    write(start(slot) + action_offset_, from, row);
  }
  void read_obs(Slot slot, Columns to, size_t row) const {
    read(start(slot) + sizeof(Record), to, row);
  }
  void read_action(Slot slot, Columns to, size_t row) const {
    read(start(slot) + action_offset_, to, row);
  }
  bool has_obs(Slot slot, Columns obs, size_t row) const;

  // Starts loading a record, or the start of a large one.
  void prefetch(Slot slot) const {
    for (size_t at = 0; at < prefetch_bytes_; at += kCacheLine)
      __builtin_prefetch(start(slot) + at);
    __builtin_prefetch(start(slot) + prefetch_bytes_ - 1);
  }

 private:
  std::byte* start(Slot slot) const { return memory_ + slot * stride_; }

  static void write(std::byte* to, Columns from, size_t row) {
    for (const Column& leaf : from) {
      copy_bytes(to, leaf.row(row), leaf.row_bytes);
      to += leaf.row_bytes;
    }
  }

  static void read(const std::byte* from, Columns to, size_t row) {
    for (const Column& leaf : to) {
      copy_bytes(leaf.row(row), from, leaf.row_bytes);
      from += leaf.row_bytes;
    }
  }

  std::byte* memory_ = nullptr;
  size_t slots_, action_offset_, stride_, prefetch_bytes_;
};

}  // namespace rlcore
