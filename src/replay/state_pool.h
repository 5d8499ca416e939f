#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/table.h"
#include "replay/shape.h"

namespace rlcore {

// The recurrent states at which sequences start. There is room for one per slot, which the shortest
// episodes need, but freed entries are reused first, so only as many are touched as were ever in
// use at once. The caller provides the locking.
class StatePool {
 public:
  static size_t entry_bytes(const BufferShape& shape) {
    return shape.state.empty() ? 0 : std::max(sum(shape.state), sizeof(uint32_t));
  }

  // Entries from `touched` on have never been used. `next_free` is one more than the head of the
  // free list, or 0. Both are in shared memory.
  StatePool(std::byte* memory, uint32_t& touched, uint32_t& next_free, const BufferShape& shape)
      : memory_(memory),
        touched_(touched),
        next_free_(next_free),
        leaf_bytes_(shape.state),
        entry_bytes_(entry_bytes(shape)) {}

  std::span<std::byte> touched() const { return {memory_, touched_ * entry_bytes_}; }

  // A column may have row_bytes 0, for one value in every row.
  uint32_t store(Columns from, size_t row) {
    uint32_t entry = next_free_ - 1;
    if (next_free_ == 0) {
      entry = touched_++;
    } else {
      std::memcpy(&next_free_, start(entry), sizeof(uint32_t));
    }
    std::byte* to = start(entry);
    for (size_t c = 0; c < from.size(); to += leaf_bytes_[c++])
      copy_bytes(to, from[c].row(row), leaf_bytes_[c]);
    return entry;
  }

  void read(uint32_t entry, Columns to, size_t row) const {
    const std::byte* from = start(entry);
    for (size_t c = 0; c < to.size(); from += leaf_bytes_[c++])
      copy_bytes(to[c].row(row), from, leaf_bytes_[c]);
  }

  void free(uint32_t entry) {
    std::memcpy(start(entry), &next_free_, sizeof(uint32_t));
    next_free_ = entry + 1;
  }

  // Rebuilds the free list, given a flag for each touched entry.
  void free_all_but(const std::vector<bool>& in_use) {
    next_free_ = 0;
    for (uint32_t entry = 0; entry < touched_; ++entry) {
      if (!in_use[entry]) free(entry);
    }
  }

 private:
  std::byte* start(uint32_t entry) const { return memory_ + entry * entry_bytes_; }

  std::byte* memory_;
  uint32_t &touched_, &next_free_;
  std::vector<size_t> leaf_bytes_;
  size_t entry_bytes_;
};

}  // namespace rlcore
