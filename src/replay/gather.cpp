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

// Reads all of one step but its obs. `next_stack` is the oldest frame of its successor.
void read_outcome(const Store& store, Slot step, Slot next_stack, const SampleRows& to,
                  size_t row) {
  read_obs(store, next_stack, to.next_obs, row);
  store.ring.read_step(step, to.action, to.fields, row);
  to.reward[row] = store.ring[step].reward;
  to.terminated[row] = store.ring[step].flags & Record::kTerminated;
}

// All windows advance together, one link at a time, so that their cache misses overlap.
void gather_steps(const Store& store, std::span<const Slot> items, const SampleRows& to) {
  struct Window {
    Slot next, next_stack;  // the observation reached so far, and its oldest frame
    Slot last_step;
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
    window = {record.next,
              stacked ? ring[window.next_stack].next : record.next,
              window.next,
              !(record.flags & kEnds),
              window.reward + window.discount * record.reward,
              window.discount * gamma};
    ring.prefetch(window.next);
    return window.growing;
  };

  bool growing = false;
  for (size_t row = 0; row < items.size(); ++row) {
    if (row + kLookAhead < items.size()) ring.prefetch(items[row + kLookAhead]);
    const Slot slot = items[row], stack = oldest_frame(store, slot);
    windows[row] = {slot, stack, slot, true, 0, 1};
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
    for (size_t field : store.shape.successor_fields)
      ring.read_field(windows[row].last_step, to.action, to.fields, field, row);
    to.reward[row] = static_cast<float>(windows[row].reward);
    to.discount[row] = to.terminated[row] ? 0 : static_cast<float>(windows[row].discount);
  }
}

// Turns the rewards of one sequence into n-step sums whose windows shorten at its end.
void sum_windows(const BufferShape& shape, size_t steps, bool terminated, float* reward,
                 float* discount, int64_t* next_index) {
  if (shape.n_step == 1) {
    std::fill_n(discount, steps, static_cast<float>(shape.gamma));
    std::iota(next_index, next_index + steps, 1);
    if (terminated) discount[steps - 1] = 0;
    return;
  }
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

// Reads the steps of a chain, which starts at the oldest frame of the first, into consecutive rows.
// Returns whether the last one terminated.
bool read_run(const Store& store, std::span<const Slot> chain, const SampleRows& to, size_t obs_row,
              size_t step_row) {
  const Ring& ring = store.ring;
  const auto steps = chain.subspan(store.shape.frames - 1, chain.size() - store.shape.frames);
  ring.read_obs_run(chain.data(), steps.size() + 1, to.obs, obs_row);
  ring.read_step_run(steps.data(), steps.size(), to.action, to.fields, step_row);
  for (size_t k = 0; k < steps.size(); ++k) to.reward[step_row + k] = ring[steps[k]].reward;
  return ring[steps.back()].flags & Record::kTerminated;
}

void read_sequence(const Store& store, std::span<const Slot> chain, Slot item, const SampleRows& to,
                   size_t row) {
  const BufferShape& shape = store.shape;
  const size_t width = shape.burn_in + shape.length, steps = chain.size() - shape.frames,
               start = row * width;
  const auto first_step = chain.begin() + static_cast<ptrdiff_t>(shape.frames - 1);
  to.burn_in[row] = std::find(first_step, chain.end(), item) - first_step;
  to.length[row] = static_cast<int64_t>(steps);
  to.terminated[row] = read_run(store, chain, to, row * (width + 1), start);
  if (!shape.state.empty()) {
    const bool stored = store.ring[*first_step].flags & Record::kHasState;
    store.states.read(stored ? store.ring.lineage(*first_step).state : 0, to.state, row);
  }
  sum_windows(shape, steps, to.terminated[row], to.reward + start, to.discount + start,
              to.next_index + start);

  pad(to.obs, row * (width + 1) + steps, (row + 1) * (width + 1));
  pad(to.action, start + steps - 1, start + width);
  pad(to.fields, start + steps - 1, start + width);
  for (size_t at = start + steps; at < start + width; ++at) {
    to.reward[at] = to.discount[at] = 0;
    to.next_index[at] = static_cast<int64_t>(steps);
  }
}

// The chains of a group are followed together, as windows are, and then copied one by one.
void gather_sequences(const Store& store, std::span<const Slot> items, const SampleRows& to) {
  const Ring& ring = store.ring;
  const size_t longest = store.shape.history() + store.shape.length + 1;
  std::vector<Slot> chains(kLookAhead * longest);
  for (size_t first = 0; first < items.size(); first += kLookAhead) {
    const auto group = items.subspan(first, std::min(kLookAhead, items.size() - first));
    size_t sizes[kLookAhead];
    for (size_t k = 0; k < group.size(); ++k) {
      chains[k * longest] = ring.lineage(group[k]).origin;
      sizes[k] = longest;
    }
    for (size_t at = 1; at < longest; ++at) {
      for (size_t k = 0; k < group.size(); ++k) {
        if (at >= sizes[k]) continue;
        const Slot slot = chains[k * longest + at - 1];
        if (slot == group[k]) sizes[k] = at + store.shape.length;
        if (ring[slot].flags & Record::kLinked) {
          const Slot next = chains[k * longest + at] = ring[slot].next;
          ring.prefetch(next);
        } else {
          sizes[k] = at;
        }
      }
    }
    for (size_t k = 0; k < group.size(); ++k)
      read_sequence(store, {&chains[k * longest], sizes[k]}, group[k], to, first + k);
  }
}

}  // namespace

void gather(const Store& store, std::span<const Slot> items, const SampleRows& to) {
  for (size_t row = 0; row < items.size(); ++row) to.key[row] = store.serial_of(items[row]);
  store.shape.sequences ? gather_sequences(store, items, to) : gather_steps(store, items, to);
}

void gather_chain(const Store& store, std::span<const Slot> chain, const SampleRows& to) {
  *to.terminated = read_run(store, chain, to, 0, 0);
}

void gather_step(const Store& store, std::span<const Slot> chain, const SampleRows& to,
                 size_t row) {
  read_obs(store, chain[0], to.obs, row);
  read_outcome(store, chain[store.shape.frames - 1], chain[1], to, row);
}

size_t gather_window(const Store& store, Slot item, const SampleRows& to, size_t window) {
  const Ring& ring = store.ring;
  const size_t width = store.shape.n_step;
  Slot step = item, next_stack = ring[oldest_frame(store, item)].next;
  size_t length = 1;
  for (size_t at = 0; at < width; ++at) {
    // A chain ends with its episode, in a slot that is no transition.
    if (at > 0 && (ring[ring[step].next].flags & Record::kTransition)) {
      step = ring[step].next;
      next_stack = ring[next_stack].next;
      ++length;
    }
    read_outcome(store, step, next_stack, to, window * width + at);
  }
  return length;
}

}  // namespace rlcore
