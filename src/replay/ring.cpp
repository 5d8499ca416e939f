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

}  // namespace rlcore
