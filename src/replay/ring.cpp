#include "replay/ring.h"

#include <algorithm>
#include <numeric>

namespace rlcore {

Ring::Ring(std::span<const size_t> obs_bytes, std::span<const size_t> action_bytes, size_t slots)
    : slots_(slots),
      action_offset_(std::accumulate(obs_bytes.begin(), obs_bytes.end(), sizeof(Record))),
      stride_(round_up(std::accumulate(action_bytes.begin(), action_bytes.end(), action_offset_),
                       alignof(Record))),
      prefetch_bytes_(std::min(stride_, 4 * kCacheLine)) {}

bool Ring::has_obs(Slot slot, Columns obs, size_t row) const {
  const std::byte* stored = start(slot) + sizeof(Record);
  for (const Column& leaf : obs) {
    if (std::memcmp(stored, leaf.row(row), leaf.row_bytes) != 0) return false;
    stored += leaf.row_bytes;
  }
  return true;
}

}  // namespace rlcore
