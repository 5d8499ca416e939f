// Copying stored steps out. The caller holds the lock.
#pragma once

#include "replay/buffer.h"

namespace rlcore {

// The slot in which the observation of a single-step item starts.
inline Slot oldest_frame(const Store& store, Slot item) {
  return store.shape.frames > 1 ? store.ring.lineage(item).origin : item;
}

// Fills everything but the weights, for the items in these slots.
void gather(const Store& store, std::span<const Slot> items, const SampleRows& to);

// Reads every step of one chain, whose slots are given from its oldest frame on.
void gather_chain(const Store& store, std::span<const Slot> chain, const SampleRows& to);

// Reads the one step whose slots are given, from its oldest frame to its successor, into `row`.
void gather_step(const Store& store, std::span<const Slot> chain, const SampleRows& to, size_t row);

// Reads each step of an item's window but for its obs, into the n_step rows from window * n_step,
// and returns how many there are. The last is repeated in any rows that are left.
size_t gather_window(const Store& store, Slot item, const SampleRows& to, size_t window);

}  // namespace rlcore
