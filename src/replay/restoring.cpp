// Saved buffers. A checksum only catches accidents, so every index in one is checked before use.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "replay/priority.h"
#include "replay/store.h"

namespace rlcore {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("it has an impossible ") + what);
}

bool is_mass(double mass) { return mass >= 0 && mass <= 2 * kLargestPriority; }

}  // namespace

std::vector<std::span<std::byte>> Store::sections() const {
  const size_t used = std::min<size_t>(counters().end, ring.slots());
  return {
      std::as_writable_bytes(streams()),
      {ring.start(0), used * ring.record_bytes()},
      std::as_writable_bytes(shape.prioritized ? tree->leaves().first(used) : std::span<double>()),
      states.touched()};
}

void Store::prepare(const Counters& saved) {
  require(saved.oldest >= 0 && saved.oldest <= saved.end && saved.end < Serial{1} << 56,
          "position");
  require(static_cast<size_t>(saved.end - saved.oldest) <= ring.slots(), "size");
  require(saved.states <= (shape.state.empty() ? 0 : ring.slots()), "number of states");
  require(saved.largest_mass > 0 && is_mass(saved.largest_mass), "largest priority");
  counters() = saved;
  header_.oldest_slot = static_cast<Slot>(static_cast<size_t>(saved.oldest) % ring.slots());
  commit_ahead();
}

void Store::wipe(const Counters& earlier) {
  ++header_.wipes;
  const size_t used = std::min<size_t>(counters().end, ring.slots());
  for (std::span<std::byte> section : sections()) std::ranges::fill(section, std::byte{0});
  counters() = earlier;
  counters().oldest = earlier.end;
  counters().states = 0;
  if (tree) std::ranges::fill(tree->leaves().first(used), 0);
  recount();
}

void Store::accept() {
  const Counters& live = counters();
  const auto is_live = [&](Serial serial) { return serial >= live.oldest && serial < live.end; };
  // The number of links from one live slot to another, which must be on its chain within `most`.
  const auto links = [&](Slot from, Slot to, size_t most) {
    size_t count = 0;
    for (; from != to; from = ring[from].next)
      require(count++ < most && (ring[from].flags & Record::kLinked), "chain");
    return count;
  };

  const auto used = static_cast<Slot>(std::min<size_t>(live.end, ring.slots()));
  std::vector<bool> state_seen(live.states);
  for (Slot slot = 0; slot < used; ++slot) {
    const Record& record = ring[slot];
    const auto has = [&](uint32_t flags) { return (record.flags & flags) != 0; };
    require(!tree || is_mass(tree->mass(slot)), "priority");
    if (record.flags == 0) continue;
    require(is_live(serial_of(slot)) && has(Record::kLinked) && record.next < used, "slot");
    require(is_live(serial_of(record.next)) && serial_of(record.next) > serial_of(slot), "link");
    require(has(Record::kTransition) || !has(Record::kItem), "item");
    require(ring.has_lineage() || !has(Record::kOrigin | Record::kHasState), "flag");
    require(!ring.has_lineage() || !has(Record::kTransition) || ring.lineage(slot).mass >= 0,
            "priority");
    if (!has(Record::kHasState)) continue;
    const uint32_t state = ring.lineage(slot).state;
    require(state < live.states && !state_seen[state], "state");
    state_seen[state] = true;
  }

  for (Slot slot = 0; ring.has_lineage() && slot < used; ++slot) {
    if (!(ring[slot].flags & Record::kItem)) continue;
    const Slot origin = ring.lineage(slot).origin;
    require(origin < used && (ring[origin].flags & Record::kOrigin), "origin");
    require(links(origin, slot, shape.history()) >= shape.frames - 1, "origin");
  }

  for (Stream& stream : streams()) {
    if (!stream.open) continue;
    require(stream.open == 1 && stream.previous < live.end, "stream");
    // Its next step starts a new chain, and reads nothing else of it.
    if (stream.origin < live.oldest) continue;
    for (Serial place : {stream.newest, stream.stack, stream.waiting, stream.origin})
      require(is_live(place), "stream");
    require(ring[slot_of(stream.newest)].flags == 0 && stream.origin_step >= 0, "stream");
    const auto apart = [&](Serial from, Serial to, size_t most) {
      return static_cast<int64_t>(links(slot_of(from), slot_of(to), most));
    };
    const auto earlier_frames = static_cast<int64_t>(shape.frames - 1);
    require(stream.origin_step <= stream.waiting_step && stream.waiting_step <= stream.steps &&
                stream.steps <= live.end,
            "stream");
    require(apart(stream.stack, stream.newest, shape.frames) == earlier_frames, "stream");
    require(apart(stream.waiting, stream.newest, shape.length - 1) ==
                stream.steps - stream.waiting_step,
            "stream");
    require(apart(stream.origin, stream.waiting, shape.history()) ==
                stream.waiting_step - stream.origin_step + earlier_frames,
            "stream");
  }
  recount();
}

}  // namespace rlcore
