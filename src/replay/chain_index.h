// Random access along the ring's chains, which the links alone give only one step at a time.
#pragma once

#include <memory>

#include "replay/store.h"

namespace rlcore {

// It is private to a process and derived from the links, so writers, repairs and files know nothing
// of it. The caller holds the lock.
class ChainIndex {
 public:
  // Must precede any lookup under one lock. O(streams + slots taken since the last call).
  void update(const Store& store);

  // The live slots that follow a live slot on its chain, in order.
  std::span<const Serial> after(Slot slot) const {
    const auto& [chain, position] = places_[slot];
    return std::span(chain->serials).subspan(position - chain->dropped + 1);
  }
  // The slot that links to a live slot, which may have been overwritten, or else -1.
  Serial before(Slot slot) const {
    const auto& [chain, position] = places_[slot];
    return position > chain->dropped ? chain->serials[position - chain->dropped - 1] : -1;
  }
  void prefetch(Slot slot) const { __builtin_prefetch(&places_[slot]); }

 private:
  struct Serials {
    std::vector<Serial> serials;
    size_t dropped = 0;  // overwritten ones that have been taken off the front
  };
  struct Place {
    std::shared_ptr<Serials> chain;
    size_t position;
  };

  std::vector<Place> places_;
  std::vector<std::shared_ptr<Serials>> open_;
  Serial end_ = 0;
  uint64_t wipes_ = 0;
};

}  // namespace rlcore
