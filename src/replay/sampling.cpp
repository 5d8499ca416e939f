// Drawing items, and the priorities that steer it.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/host.h"
#include "base/random.h"
#include "replay/gather.h"
#include "replay/priority.h"

namespace rlcore {
namespace {

uint64_t next_bits(Counters& counters) { return random_bits(counters.seed, counters.draws++); }

// Draws again where a slot is no item, as few are.
void draw_uniform(const Store& store, Serial start, std::span<Slot> slots) {
  Counters& counters = store.counters();
  const auto span = static_cast<uint64_t>(counters.end - start);
  const auto draw = [&] {
    const Slot slot = store.slot_of(start + static_cast<Serial>(below(next_bits(counters), span)));
    __builtin_prefetch(&store.ring[slot]);
    return slot;
  };
  // Several slots are always on their way from memory, however many turn out to be no item.
  constexpr size_t kInFlight = 16;
  Slot candidates[kInFlight];
  for (Slot& candidate : candidates) candidate = draw();
  for (size_t found = 0, turn = 0; found < slots.size(); turn = (turn + 1) % kInFlight) {
    slots[found] = std::exchange(candidates[turn], draw());
    found += (store.ring[slots[found]].flags & Record::kItem) != 0;
  }
}

void draw_by_priority(const Store& store, Serial start, std::span<Slot> slots) {
  const SumTree& tree = *store.tree;
  Counters& counters = store.counters();
  std::vector<double> shares(slots.size());
  for (double& share : shares) share = unit_interval(next_bits(counters));
  if (start > counters.oldest) {
    return tree.find_between(store.slot_of(start), store.slot_of(counters.end - 1), shares, slots);
  }
  for (double& share : shares) share *= tree.total();
  tree.find(shares, slots);
}

void weigh(const Store& store, std::span<const Slot> slots, double beta, float* weights) {
  const SumTree& tree = *store.tree;
  double smallest = store.shape.weigh_by_buffer ? tree.smallest() : tree.total();
  for (Slot slot : slots) smallest = std::min(smallest, tree.mass(slot));
  for (size_t k = 0; k < slots.size(); ++k) {
    // The powers hide the wait for the records.
    store.ring.prefetch(slots[k]);
    weights[k] =
        std::pow(static_cast<float>(smallest / tree.mass(slots[k])), static_cast<float>(beta));
  }
}

double scheduled_beta(const BufferShape& shape, uint64_t added) {
  return std::lerp(shape.beta_start, shape.beta_end,
                   std::min(static_cast<double>(added) / shape.beta_steps, 1.0));
}

}  // namespace

uint64_t Buffer::draw() {
  Store::Lock lock(store_);
  return next_bits(store_.counters());
}

void Buffer::sample(size_t count, size_t recent, double beta, const SampleRows& to,
                    Futures* futures) {
  std::vector<Slot> slots(count);
  Released released;
  std::optional<Store::Lock> lock;
  wait_for(Turn::kToSample, lock);
  if (store_.items() == 0) {
    throw UsageError(
        store_.size() == 0
            ? "the buffer is empty; add transitions before sampling"
            : "the buffer has no sequence yet; one needs its full length or an episode's end");
  }
  Counters& counters = store_.counters();
  const Serial start = recent ? store_.start_of_newest(recent) : counters.oldest;
  if (store_.tree) {
    draw_by_priority(store_, start, slots);
    weigh(store_, slots, beta < 0 ? scheduled_beta(shape(), counters.added) : beta, to.weight);
  } else {
    draw_uniform(store_, start, slots);
    std::fill_n(to.weight, count, 1.0f);
  }
  counters.sampled += count * shape().length;
  gather(store_, slots, to);
  if (futures) read_futures(slots, next_bits(counters), *futures);
}

void Buffer::update_priorities(std::span<const Serial> keys, std::span<const double> priorities) {
  if (!shape().prioritized) throw UsageError(kNotPrioritized);
  // Copies, so that what is checked is what is used whatever another thread does to the arrays.
  const std::vector<Serial> serials(keys.begin(), keys.end());
  std::vector<double> masses(priorities.begin(), priorities.end());
  Released released;
  for (size_t k = 0; k < masses.size(); ++k) masses[k] = mass_of(masses[k], k, shape());

  Store::Lock lock(store_);
  Counters& counters = store_.counters();
  for (size_t k = 0; k < serials.size(); ++k) {
    const Serial key = serials[k];
    // An item whose history has been overwritten is still a transition, so its key is merely late.
    if (key < 0 || key >= counters.end ||
        (key >= counters.oldest &&
         !(store_.ring[store_.slot_of(key)].flags & Record::kTransition))) {
      throw std::invalid_argument("keys[" + std::to_string(k) + "] is " + std::to_string(key) +
                                  ", which this buffer never gave out");
    }
  }
  for (size_t k = 0; k < serials.size(); ++k) {
    if (!store_.is_item(serials[k])) {
      ++counters.dropped_updates;
      continue;
    }
    counters.largest_mass = std::max(counters.largest_mass, masses[k]);
    store_.set_mass(store_.slot_of(serials[k]), masses[k]);
  }
  store_.refresh_tree();
}

}  // namespace rlcore
