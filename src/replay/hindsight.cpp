// What hindsight reads: a later observation of an item's episode, and the newest real steps.
#include "base/host.h"
#include "base/random.h"
#include "replay/gather.h"

namespace rlcore {

void Buffer::read_futures(std::span<const Slot> items, uint64_t seed, Futures& to) {
  index_.update(store_);
  for (size_t row = 0; row < items.size(); ++row) {
    if (unit_interval(random_bits(seed, 2 * row)) >= to.share) continue;
    index_.prefetch(items[row]);
    to.row[to.count++] = static_cast<int64_t>(row);
  }
  std::vector<Slot> goals(to.count);
  for (size_t k = 0; k < to.count; ++k) {
    const auto later = index_.after(items[to.row[k]]);
    goals[k] = store_.slot_of(later[below(random_bits(seed, 2 * to.row[k] + 1), later.size())]);
    store_.ring.prefetch(goals[k]);
  }
  for (size_t k = 0; k < to.count; ++k) {
    to.length[k] = static_cast<int64_t>(gather_window(store_, items[to.row[k]], to.steps, k));
    store_.ring.read_frame(goals[k], to.goal, k, shape().frames - 1);
  }
}

size_t Buffer::read_newest(size_t count, const SampleRows& to) {
  Released released;
  Store::Lock lock(store_);
  index_.update(store_);
  const Counters& live = store_.counters();
  std::vector<Slot> chain(shape().frames + 1);
  size_t found = 0;
  // Steps arrive in the order of their successors' slots, and not of their own.
  for (Serial successor = live.end - 1; successor > live.oldest && found < count; --successor) {
    const Serial step = index_.before(store_.slot_of(successor));
    if (!store_.is_item(step)) continue;
    chain[0] = oldest_frame(store_, store_.slot_of(step));
    for (size_t at = 1; at < chain.size(); ++at) chain[at] = store_.ring[chain[at - 1]].next;
    gather_step(store_, chain, to, found++);
  }
  return found;
}

}  // namespace rlcore
