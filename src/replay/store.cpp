#include "replay/store.h"

#include <algorithm>
#include <new>
#include <stdexcept>

namespace rlcore {
namespace {

size_t tree_bytes(const BufferShape& shape) {
  return shape.has_tree() ? SumTree::bytes_needed(shape.slots(), shape.weigh_by_buffer) : 0;
}

}  // namespace

size_t Store::ring_offset(const BufferShape& shape) {
  return sizeof(Header) + round_up(shape.streams * sizeof(Stream), kCacheLine) + tree_bytes(shape);
}

size_t Store::bytes_needed(const BufferShape& shape) {
  return ring_offset(shape) + Ring(shape).bytes_needed() +
         shape.slots() * StatePool::entry_bytes(shape);
}

size_t Store::bytes_expected(const BufferShape& shape) {
  // An episode keeps a state at its first step, at step `second`, and then every stride. So states
  // are densest in episodes of one step, in those that just reach the second, or in endless ones.
  const size_t slots = shape.slots(), second = shape.stride - shape.burn_in % shape.stride;
  const size_t densest = std::max(
      {slots / (1 + shape.frames), 2 * slots / (second + 1 + shape.frames), slots / shape.stride});
  // An episode that is partly overwritten may be denser, and each writer has one at most.
  const size_t states = std::min(slots, densest + 2 * (shape.streams + 1));
  return bytes_needed(shape) - (shape.slots() - states) * StatePool::entry_bytes(shape);
}

Store::Store(BufferShape given, Memory memory, int descriptor, uint64_t seed)
    : shape(std::move(given)),
      ring(shape),
      memory_(memory == Memory::kNew ? SharedMemory::create(bytes_needed(shape))
                                     : SharedMemory::attach(descriptor, bytes_needed(shape))),
      header_(*reinterpret_cast<Header*>(memory_.data())),
      states(memory_.data() + ring_offset(shape) + ring.bytes_needed(), header_.counters.states,
             header_.next_free_state, shape) {
  std::byte* records = memory_.data() + ring_offset(shape);
  ring.bind(records);
  if (shape.has_tree())
    tree.emplace(records - tree_bytes(shape), ring.slots(), shape.weigh_by_buffer);
  if (memory == Memory::kExisting) return;
  new (&header_) Header{};
  counters().seed = seed;
  counters().largest_mass = 1;
  if (memory == Memory::kNewInFile) header_.committed = memory_.size();
}

void Store::commit_ahead() {
  const size_t used = std::min<size_t>(counters().end + 1, ring.slots());
  const size_t reach =
      static_cast<size_t>(ring.start(0) - memory_.data()) + used * ring.record_bytes();
  for (; header_.committed < reach; header_.committed += kHugePage)
    memory_.commit(header_.committed);
}

Serial Store::take_slot() {
  Counters& live = counters();
  if (static_cast<size_t>(live.end) < ring.slots()) commit_ahead();
  if (static_cast<size_t>(live.end - live.oldest) == ring.slots()) evict_oldest();
  keep_order();
  return live.end++;
}

void Store::set_mass(Slot slot, double mass) {
  if (!tree) return;
  tree->set(slot, mass);
  changed_.push_back(slot);
}

void Store::refresh_tree() {
  if (tree) tree->refresh(changed_);
  changed_.clear();
}

void Store::list_item(Serial item, Serial origin, double mass) {
  const Slot slot = slot_of(item);
  if (ring.has_lineage()) {
    ring.lineage(slot).origin = slot_of(origin);
    ring[slot_of(origin)].flags |= Record::kOrigin;
  }
  keep_order();
  ring[slot].flags |= Record::kItem;
  ++header_.items;
  header_.recent_items += item >= header_.recent_start;
  set_mass(slot, mass);
}

void Store::unlist_item(Slot slot) {
  if (!(ring[slot].flags & Record::kItem)) return;
  ring[slot].flags &= ~Record::kItem;
  --header_.items;
  header_.recent_items -= serial_of(slot) >= header_.recent_start;
  set_mass(slot, 0);
}

void Store::evict_oldest() {
  const Slot slot = header_.oldest_slot;
  const uint32_t flags = ring[slot].flags;
  unlist_item(slot);
  if (flags & Record::kOrigin) {
    Slot later = slot;
    for (size_t links = 0; links < shape.history() && (ring[later].flags & Record::kLinked);
         ++links) {
      later = ring[later].next;
      if (ring.lineage(later).origin == slot) unlist_item(later);
    }
  }
  keep_order();
  ring[slot].flags = 0;
  keep_order();
  if (flags & Record::kTransition) --header_.transitions;
  if (flags & Record::kHasState) states.free(ring.lineage(slot).state);
  ++counters().oldest;
  header_.oldest_slot = slot + 1 == ring.slots() ? 0 : slot + 1;
}

Serial Store::start_of_newest(size_t count) {
  Serial& start = header_.recent_start;
  size_t& found = header_.recent_items;
  start = std::max(start, counters().oldest);
  while (found > count) found -= is_item(start++);
  while (found < count && start > counters().oldest) found += is_item(--start);
  return start;
}

void Store::recount() {
  const Counters& live = counters();
  header_.oldest_slot = static_cast<Slot>(static_cast<size_t>(live.oldest) % ring.slots());
  header_.items = header_.transitions = header_.recent_items = 0;
  header_.recent_start = live.end;
  std::vector<bool> state_in_use(live.states);
  const auto used = static_cast<Slot>(std::min<size_t>(live.end, ring.slots()));
  for (Slot slot = 0; slot < used; ++slot) {
    const uint32_t flags = ring[slot].flags;
    const bool item = flags & Record::kItem;
    header_.items += item;
    header_.transitions += (flags & Record::kTransition) != 0;
    if (flags & Record::kHasState) state_in_use[ring.lineage(slot).state] = true;
    if (tree && item != (tree->mass(slot) > 0)) tree->set(slot, item ? live.largest_mass : 0);
  }
  states.free_all_but(state_in_use);
  if (tree) tree->refresh_all();
}

void Store::repair() {
  // The dead process left at most one stream half written, and marked it first.
  for (Stream& stream : streams()) {
    if (stream.open != 1) stream.open = 0;
  }
  recount();
}

}  // namespace rlcore
