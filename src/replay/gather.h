// Copying stored steps out. The caller holds the lock.
#pragma once

#include "replay/buffer.h"

namespace rlcore {

// Fills everything but the weights, for the items in these slots.
void gather(const Store& store, std::span<const Slot> items, const SampleRows& to);

// Reads every step of one chain, whose slots are given from its oldest frame on.
void gather_chain(const Store& store, std::span<const Slot> chain, const SampleRows& to);

// Reads the one step whose slots are given, from its oldest frame to its successor, into `row`.
void gather_step(const Store& store, std::span<const Slot> chain, const SampleRows& to, size_t row);

}  // namespace rlcore
