#include "replay/gather.h"

#include <algorithm>

namespace rlcore {
namespace {

// How many rows ahead to ask for memory: about what a core can have in flight.
constexpr size_t kLookAhead = 12;
constexpr uint32_t kEnds = Record::kTerminated | Record::kTruncated;

// Reads the observation whose oldest frame is in `slot`.
void read_obs(const Store& store, Slot slot, Columns to, size_t row) {
  for (size_t frame = 0;; slot = store.ring[slot].next) {
    store.ring.read_frame(slot, to, row, frame);
    if (++frame == store.shape.frames) return;
  }
}

// All windows advance together, one link at a time, so that their cache misses overlap.
void gather_steps(const Store& store, std::span<const Slot> items, const SampleRows& to) {
  struct Window {
    Slot next, next_stack;  // the observation reached so far, and its oldest frame
    bool growing;
    double reward, discount;
  };
  const Ring& ring = store.ring;
  const bool stacked = store.shape.frames > 1;
  const double gamma = store.shape.gamma;
  std::vector<Window> windows(items.size());
  const auto extend = [&](Window& window, size_t row) {
    const Record& record = ring[window.next];
    // A stream's newest slot is not a transition yet, so a window stops short of it.
    if (!(record.flags & Record::kTransition)) return window.growing = false;
    to.terminated[row] = record.flags & Record::kTerminated;
    window = {record.next, stacked ? ring[window.next_stack].next : record.next,
              !(record.flags & kEnds), window.reward + window.discount * record.reward,
              window.discount * gamma};
    ring.prefetch(window.next);
    return window.growing;
  };

  bool growing = false;
  for (size_t row = 0; row < items.size(); ++row) {
    if (row + kLookAhead < items.size()) ring.prefetch(items[row + kLookAhead]);
    const Slot slot = items[row], stack = stacked ? ring.lineage(slot).origin : slot;
    windows[row] = {slot, stack, true, 0, 1};
    growing |= extend(windows[row], row);
    read_obs(store, stack, to.obs, row);
    ring.read_step(slot, to.action, to.fields, row);
  }
  for (size_t length = 1; growing && length < store.shape.n_step; ++length) {
    growing = false;
    for (size_t row = 0; row < items.size(); ++row) {
      if (windows[row].growing) growing |= extend(windows[row], row);
    }
  }
  for (size_t row = 0; row < items.size(); ++row) {
    read_obs(store, windows[row].next_stack, to.next_obs, row);
    to.reward[row] = static_cast<float>(windows[row].reward);
    to.discount[row] = to.terminated[row] ? 0 : static_cast<float>(windows[row].discount);
  }
}

// Turns the rewards of one sequence into n-step sums whose windows shorten at its end.
void sum_windows(const BufferShape& shape, size_t steps, bool terminated, float* reward,
                 float* discount, int64_t* next_index) {
  for (size_t step = 0; step < steps; ++step) {
    const size_t end = std::min(step + shape.n_step, steps);
    double total = reward[step], factor = shape.gamma;
    for (size_t later = step + 1; later < end; ++later, factor *= shape.gamma)
      total += factor * reward[later];
    reward[step] = static_cast<float>(total);
    discount[step] = terminated && end == steps ? 0 : static_cast<float>(factor);
    next_index[step] = static_cast<int64_t>(end);
  }
}

// Padding repeats the last real row, which unlike zeros is always within its space.
void pad(Columns columns, size_t last_real, size_t end) {
  for (size_t row = last_real + 1; row < end; ++row) copy_row(columns, row, columns, last_real);
}

// As with windows, the sequences of a group advance together.
void gather_sequences(const Store& store, std::span<const Slot> items, size_t first_row,
                      const SampleRows& to) {
  struct Cursor {
    Slot slot, stack;
    size_t steps, most;  // `most` is known once the item's own slot has been reached
  };
  const Ring& ring = store.ring;
  const BufferShape& shape = store.shape;
  const size_t width = shape.burn_in + shape.length;
  Cursor cursors[kLookAhead];
  for (size_t k = 0; k < items.size(); ++k) {
    Slot slot = ring.lineage(items[k]).origin;
    const Slot stack = slot;
    for (size_t frame = 1; frame < shape.frames; ++frame) slot = ring[slot].next;
    ring.prefetch(slot);
    cursors[k] = {slot, stack, 0, width};
    to.burn_in[first_row + k] = 0;
  }
  for (size_t k = 0; !shape.state.empty() && k < items.size(); ++k) {
    const bool stored = ring[cursors[k].slot].flags & Record::kHasState;
    store.states.read(stored ? ring.lineage(cursors[k].slot).state : 0, to.state, first_row + k);
  }

  for (size_t step = 0; step < width; ++step) {
    for (size_t k = 0; k < items.size(); ++k) {
      Cursor& cursor = cursors[k];
      const Record& record = ring[cursor.slot];
      if (step >= cursor.most || !(record.flags & Record::kLinked)) continue;
      ring.prefetch(record.next);
      const size_t row = first_row + k;
      if (cursor.slot == items[k]) {
        to.burn_in[row] = static_cast<int64_t>(step);
        cursor.most = std::min(width, step + shape.length);
      }
      read_obs(store, cursor.stack, to.obs, row * (width + 1) + step);
      ring.read_step(cursor.slot, to.action, to.fields, row * width + step);
      to.reward[row * width + step] = record.reward;
      to.terminated[row] = record.flags & Record::kTerminated;
      cursor = {record.next, ring[cursor.stack].next, step + 1, cursor.most};
    }
  }

  for (size_t k = 0; k < items.size(); ++k) {
    const size_t row = first_row + k, steps = cursors[k].steps, start = row * width;
    to.length[row] = static_cast<int64_t>(steps);
    read_obs(store, cursors[k].stack, to.obs, row * (width + 1) + steps);
    pad(to.obs, row * (width + 1) + steps, (row + 1) * (width + 1));
    pad(to.action, start + steps - 1, start + width);
    pad(to.fields, start + steps - 1, start + width);
    sum_windows(shape, steps, to.terminated[row], to.reward + start, to.discount + start,
                to.next_index + start);
    for (size_t at = start + steps; at < start + width; ++at) {
      to.reward[at] = to.discount[at] = 0;
      to.next_index[at] = static_cast<int64_t>(steps);
    }
  }
}

}  // namespace

void gather(const Store& store, std::span<const Slot> items, const SampleRows& to) {
  for (size_t row = 0; row < items.size(); ++row) to.key[row] = store.serial_of(items[row]);
  if (!store.shape.sequences) return gather_steps(store, items, to);
  for (size_t row = 0; row < items.size(); row += kLookAhead) {
    gather_sequences(store, items.subspan(row, std::min(kLookAhead, items.size() - row)), row, to);
  }
}

void gather_chain(const Store& store, std::span<const Slot> chain, const SampleRows& to) {
  const size_t steps = chain.size() - store.shape.frames;
  for (size_t step = 0; step < steps; ++step) {
    const Slot slot = chain[step + store.shape.frames - 1];
    read_obs(store, chain[step], to.obs, step);
    store.ring.read_step(slot, to.action, to.fields, step);
    to.reward[step] = store.ring[slot].reward;
    *to.terminated = store.ring[slot].flags & Record::kTerminated;
  }
  read_obs(store, chain[steps], to.obs, steps);
}

}  // namespace rlcore
