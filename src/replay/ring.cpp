#include "replay/ring.h"

#include <algorithm>

namespace rlcore {

Ring::Ring(const BufferShape& shape)
    : field_bytes_(shape.fields),
      slots_(shape.slots()),
      newest_frame_(shape.frames - 1),
      obs_offset_(sizeof(Record) + (shape.sequences || shape.frames > 1 ? sizeof(Lineage) : 0)),
      action_offset_(obs_offset_) {
  for (size_t c = 0; c < shape.obs.size(); ++c) {
    obs_.push_back(
        {shape.stacked[c] ? shape.obs[c] / shape.frames : shape.obs[c], shape.stacked[c]});
    action_offset_ += obs_.back().bytes;
  }
  stride_ = round_up(action_offset_ + sum(shape.action) + sum(shape.fields), alignof(Record));
  prefetch_bytes_ = std::min(stride_, 4 * kCacheLine);
}

bool Ring::has_frame(Slot slot, Columns obs, size_t row, size_t frame) const {
  bool same = true;
  each_frame_part(slot, obs, row, frame, [&](std::byte* stored, std::byte* given, size_t bytes) {
    same = same && std::memcmp(stored, given, bytes) == 0;
  });
  return same;
}

void Ring::read_run(const Slot* chain, size_t count, size_t offset, size_t bytes, Column to) const {
  // Copies of what the loop reads, which its stores could otherwise be changing.
  const std::byte* base = memory_ + offset;
  const size_t stride = stride_;
  for (size_t k = 0; k < count; ++k) copy_bytes(to.row(k), base + chain[k] * stride, bytes);
}

void Ring::read_obs_run(const Slot* chain, size_t count, Columns to, size_t first_row) const {
  for (size_t c = 0, offset = obs_offset_; c < to.size(); offset += obs_[c++].bytes) {
    const auto [bytes, stacked] = obs_[c];
    for (size_t frame = stacked ? 0 : newest_frame_, at = 0; frame <= newest_frame_;
         ++frame, at += bytes) {
      read_run(chain + frame, count, offset, bytes, {to[c].row(first_row) + at, to[c].row_bytes});
    }
  }
}

void Ring::read_step_run(const Slot* chain, size_t count, Columns action, Columns fields,
                         size_t first_row) const {
  size_t offset = action_offset_;
  for (Columns group : {action, fields}) {
    for (const Column& leaf : group) {
      read_run(chain, count, offset, leaf.row_bytes, {leaf.row(first_row), leaf.row_bytes});
      offset += leaf.row_bytes;
    }
  }
}

}  // namespace rlcore
