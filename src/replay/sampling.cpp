// Reading from the buffer, and the priorities that steer it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "base/host.h"
#include "base/random.h"
#include "replay/buffer.h"

namespace rlcore {
namespace {

// Far enough from the largest double that no sum of masses overflows.
constexpr double kLargestPriority = 1e290;
// How many rows ahead to ask for memory: about what a core can have in flight.
constexpr size_t kLookAhead = 12;

}  // namespace

void Buffer::draw_uniform(std::span<Slot> slots) {
  const auto live = static_cast<uint64_t>(header_.end - header_.oldest);
  const Slot oldest = ring_.slot_of(header_.oldest);
  const auto draw = [&] {
    const uint64_t slot = oldest + below(random_bits(header_.seed, header_.draws++), live);
    return static_cast<Slot>(slot < ring_.slots() ? slot : slot - ring_.slots());
  };
  for (Slot& slot : slots) ring_.prefetch(slot = draw());
  for (Slot& slot : slots) {
    while (!(ring_[slot].flags & Record::kTransition)) slot = draw();
  }
}

void Buffer::draw_by_priority(std::span<Slot> slots, double beta, float* weights) {
  std::vector<double> positions(slots.size());
  const double total = tree_->total();
  for (double& position : positions)
    position = total * unit_interval(random_bits(header_.seed, header_.draws++));
  tree_->find(positions, slots);

  double smallest = shape_.weigh_by_buffer ? tree_->smallest() : total;
  for (Slot slot : slots) smallest = std::min(smallest, tree_->mass(slot));
  for (size_t k = 0; k < slots.size(); ++k) {
    // The powers hide the wait for the records.
    ring_.prefetch(slots[k]);
    weights[k] =
        std::pow(static_cast<float>(smallest / tree_->mass(slots[k])), static_cast<float>(beta));
  }
}

// All windows advance together, one link at a time, so that their cache misses overlap.
void Buffer::gather(std::span<const Slot> slots, const SampleRows& to) const {
  struct Window {
    Slot next;
    bool growing;
    double reward, discount;
  };
  std::vector<Window> windows(slots.size());
  const auto extend = [&](Window& window, size_t row) {
    const Record& record = ring_[window.next];
    // A stream's newest slot is not a transition yet, so a window stops short of it.
    if (!(record.flags & Record::kTransition)) return window.growing = false;
    to.terminated[row] = record.flags & Record::kTerminated;
    window = {record.next, !(record.flags & (Record::kTerminated | Record::kTruncated)),
              window.reward + window.discount * record.reward, window.discount * shape_.gamma};
    ring_.prefetch(window.next);
    return window.growing;
  };

  const Slot oldest = ring_.slot_of(header_.oldest);
  bool growing = false;
  for (size_t row = 0; row < slots.size(); ++row) {
    if (row + kLookAhead < slots.size()) ring_.prefetch(slots[row + kLookAhead]);
    const Slot slot = slots[row];
    windows[row] = {slot, true, 0, 1};
    growing |= extend(windows[row], row);
    ring_.read_obs(slot, to.obs, row);
    ring_.read_action(slot, to.action, row);
    to.key[row] =
        header_.oldest +
        static_cast<Serial>(slot >= oldest ? slot - oldest : slot + ring_.slots() - oldest);
  }
  for (size_t length = 1; growing && length < shape_.n_step; ++length) {
    growing = false;
    for (size_t row = 0; row < slots.size(); ++row) {
      if (windows[row].growing) growing |= extend(windows[row], row);
    }
  }
  for (size_t row = 0; row < slots.size(); ++row) {
    ring_.read_obs(windows[row].next, to.next_obs, row);
    to.reward[row] = static_cast<float>(windows[row].reward);
    to.discount[row] = to.terminated[row] ? 0 : static_cast<float>(windows[row].discount);
  }
}

void Buffer::sample(size_t count, double beta, const SampleRows& to) {
  std::vector<Slot> slots(count);
  Released released;
  Lock lock(*this);
  if (header_.counts.size == 0)
    throw UsageError("the buffer is empty; add transitions before sampling");
  if (tree_) {
    draw_by_priority(slots, beta, to.weight);
  } else {
    draw_uniform(slots);
    std::fill_n(to.weight, count, 1.0f);
  }
  gather(slots, to);
}

void Buffer::update_priorities(std::span<const Serial> keys, std::span<const double> priorities) {
  if (!tree_)
    throw UsageError("this buffer samples uniformly; build it with sampler=Prioritized()");
  // Copies, so that what is checked is what is used whatever another thread does to the arrays.
  const std::vector<Serial> serials(keys.begin(), keys.end());
  std::vector<double> masses(priorities.begin(), priorities.end());
  Released released;
  for (size_t k = 0; k < masses.size(); ++k) {
    if (!(masses[k] >= 0 && masses[k] <= kLargestPriority)) {
      std::ostringstream message;
      message << "priorities[" << k << "] is " << masses[k] << ", expected a number from 0 to "
              << kLargestPriority;
      throw std::invalid_argument(message.str());
    }
    masses[k] = std::pow(masses[k] + shape_.epsilon, shape_.alpha);
  }

  Lock lock(*this);
  for (size_t k = 0; k < serials.size(); ++k) {
    const Serial key = serials[k];
    if (key < 0 || key >= header_.end ||
        (key >= header_.oldest && tree_->mass(ring_.slot_of(key)) == 0)) {
      throw std::invalid_argument("keys[" + std::to_string(k) + "] is " + std::to_string(key) +
                                  ", which this buffer never gave out");
    }
  }
  for (size_t k = 0; k < serials.size(); ++k) {
    if (serials[k] < header_.oldest) {
      ++header_.counts.dropped_updates;
      continue;
    }
    header_.largest_mass = std::max(header_.largest_mass, masses[k]);
    set_mass(ring_.slot_of(serials[k]), masses[k]);
  }
  refresh_tree();
}

}  // namespace rlcore
