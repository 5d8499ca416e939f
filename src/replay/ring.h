// The slots of a replay buffer.
#pragma once

#include <cstdint>
#include <vector>

#include "base/table.h"
#include "replay/shape.h"
#include "replay/sum_tree.h"

namespace rlcore {

// Counts every slot ever taken. It names a slot together with the generation of its contents.
using Serial = int64_t;

// The start of a slot. Saved buffers hold these as they are, so docs/formats.md binds the layout.
struct Record {
  enum Flag : uint32_t {
    // `next` is set. Without it, a slot is an episode's last observation or a stream's newest.
    kLinked = 1,
    // The action, the reward and the fields are set. A linked slot without it is an earlier frame
    // of
    // an episode's first observation.
    kTransition = 2,
    kTerminated = 4,
    kTruncated = 8,
    kFirst = 16,     // an episode starts here
    kItem = 32,      // can be sampled
    kOrigin = 64,    // some item starts reading here
    kHasState = 128  // Lineage::state is set
  };

  uint32_t flags;
  Slot next;  // holds the next observation, and is always newer than this one
  float reward;
};

// Follows the Record in buffers with sequences or frame stacks.
struct Lineage {
  Slot origin;     // of an item: the oldest slot that it reads
  uint32_t state;  // an entry of the StatePool
  float mass;      // of a step in a sequence: what its writer gave it, or 0
};

// One ring that all streams fill in order of arrival, so the oldest data goes first however
// unevenly they write. A stream's steps are chained through Record::next. Since a chain only leads
// to newer slots, it is whole for as long as its start is.
//
// After its header a slot has the observation's leaves, of a stack only the newest frame, then the
// action's leaves and the fields.
class Ring {
 public:
  explicit Ring(const BufferShape& shape);
  void bind(std::byte* memory) { memory_ = memory; }

  size_t slots() const { return slots_; }
  size_t record_bytes() const { return stride_; }
  size_t bytes_needed() const { return round_up(slots_ * stride_, kCacheLine); }
  bool has_lineage() const { return obs_offset_ > sizeof(Record); }

  std::byte* start(Slot slot) const { return memory_ + slot * stride_; }
  Record& operator[](Slot slot) const { return *reinterpret_cast<Record*>(start(slot)); }
  Lineage& lineage(Slot slot) const { return *reinterpret_cast<Lineage*>(&(*this)[slot] + 1); }

  // These move one frame of an observation, and with the newest the leaves that are not stacked.
  void write_frame(Slot slot, Columns from, size_t row, size_t frame) const {
    each_frame_part(slot, from, row, frame, [](std::byte* stored, std::byte* given, size_t bytes) {
      copy_bytes(stored, given, bytes);
    });
  }
  void read_frame(Slot slot, Columns to, size_t row, size_t frame) const {
    each_frame_part(slot, to, row, frame, [](std::byte* stored, std::byte* given, size_t bytes) {
      copy_bytes(given, stored, bytes);
    });
  }
  bool has_frame(Slot slot, Columns obs, size_t row, size_t frame) const;

  void write_step(Slot slot, Columns action, Columns fields, size_t row) const {
    each_step_part(slot, action, fields, row,
                   [](std::byte* stored, std::byte* given, size_t bytes) {
                     copy_bytes(stored, given, bytes);
                   });
  }
  void read_step(Slot slot, Columns action, Columns fields, size_t row) const {
    each_step_part(slot, action, fields, row,
                   [](std::byte* stored, std::byte* given, size_t bytes) {
                     copy_bytes(given, stored, bytes);
                   });
  }

  void read_field(Slot slot, Columns action, Columns fields, size_t field, size_t row) const {
    each_step_part(slot, action, fields, row,
                   [&](std::byte* stored, std::byte* given, size_t bytes) {
                     if (given == fields[field].row(row)) copy_bytes(given, stored, bytes);
                   });
  }

  // Consecutive rows at once, a column at a time. Row k is the observation whose oldest frame is
  // chain[k], or the step in chain[k]; `chain` has as many slots as that reaches.
  void read_obs_run(const Slot* chain, size_t count, Columns to, size_t first_row) const;
  void read_step_run(const Slot* chain, size_t count, Columns action, Columns fields,
                     size_t first_row) const;

  // Starts loading a record, or the start of a large one.
  void prefetch(Slot slot) const {
    for (size_t at = 0; at < prefetch_bytes_; at += kCacheLine)
      __builtin_prefetch(start(slot) + at);
    __builtin_prefetch(start(slot) + prefetch_bytes_ - 1);
  }

 private:
  struct ObsLeaf {
    size_t bytes;  // of one frame
    bool stacked;
  };

  template <class Move>
  void each_frame_part(Slot slot, Columns obs, size_t row, size_t frame, Move move) const {
    std::byte* stored = start(slot) + obs_offset_;
    for (size_t c = 0; c < obs.size(); ++c) {
      const auto [bytes, stacked] = obs_[c];
      if (stacked || frame == newest_frame_)
        move(stored, obs[c].row(row) + (stacked ? frame * bytes : 0), bytes);
      stored += bytes;
    }
  }

  // A field's column may have row_bytes 0, for one value in every row.
  template <class Move>
  void each_step_part(Slot slot, Columns action, Columns fields, size_t row, Move move) const {
    std::byte* stored = start(slot) + action_offset_;
    for (const Column& leaf : action) {
      move(stored, leaf.row(row), leaf.row_bytes);
      stored += leaf.row_bytes;
    }
    for (size_t c = 0; c < fields.size(); ++c) {
      move(stored, fields[c].row(row), field_bytes_[c]);
      stored += field_bytes_[c];
    }
  }

  void read_run(const Slot* chain, size_t count, size_t offset, size_t bytes, Column to) const;

  std::byte* memory_ = nullptr;
  std::vector<ObsLeaf> obs_;
  std::vector<size_t> field_bytes_;
  size_t slots_, newest_frame_, obs_offset_, action_offset_, stride_, prefetch_bytes_;
};

}  // namespace rlcore
