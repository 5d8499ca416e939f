// The buffer as a whole: counts, the limit on samples per insert, and reading everything back.
#include "replay/buffer.h"

#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>

#include "base/host.h"
#include "base/waiting.h"
#include "replay/gather.h"

namespace rlcore {
namespace {

constexpr double kShortestNap = 20e-6, kLongestNap = 2e-3;

}  // namespace

BufferCounts Buffer::counts() {
  Store::Lock lock(store_);
  const Counters& counters = store_.counters();
  return {store_.size(),
          store_.items(),
          counters.added,
          counters.sampled,
          counters.interruptions,
          counters.dropped_updates,
          store_.tree ? store_.tree->total() : 0,
          counters.seed};
}

void Buffer::with_store(const std::function<void(Store&)>& action) {
  Store::Lock lock(store_);
  action(store_);
}

// Naps and looks again, since any number of processes may wait and any of them may be killed.
void Buffer::wait_for(Turn turn, std::optional<Store::Lock>& lock) {
  lock.emplace(store_);
  const BufferShape& limit = shape();
  if (limit.samples_per_insert == 0) return;
  const auto allowed = [&] {
    const Counters& counters = store_.counters();
    // How many added steps the samplers have yet to use up. The two sides never wait at once.
    const double ahead = static_cast<double>(counters.added) - limit.warm_up -
                         static_cast<double>(counters.sampled) / limit.samples_per_insert;
    const bool can_sample = ahead >= 0 && store_.items() > 0;
    return turn == Turn::kToSample ? can_sample : !can_sample || ahead <= limit.slack;
  };
  const double deadline = now() + limit.timeout;
  for (double nap = kShortestNap; !allowed(); nap = std::min(2 * nap, kLongestNap)) {
    lock.reset();
    if (now() >= deadline) {
      std::ostringstream message;
      message << "the buffer's RateLimit waited " << limit.timeout
              << " s for another thread or process to "
              << (turn == Turn::kToAdd ? "sample" : "add steps");
      throw UsageError(message.str());
    }
    {
      Released released;
      std::this_thread::sleep_for(std::chrono::duration<double>(nap));
    }
    host.check_interrupt();
    lock.emplace(store_);
  }
}

void Buffer::clear() {
  Released released;
  Store::Lock lock(store_);
  Counters& counters = store_.counters();
  for (Stream& stream : store_.streams()) stream.open = 0;
  while (counters.oldest < counters.end) store_.evict_oldest();
  store_.refresh_tree();
  counters.added = counters.sampled = 0;
  counters.largest_mass = 1;
}

std::vector<Serial> Buffer::keys() {
  Released released;
  Store::Lock lock(store_);
  std::vector<Serial> keys;
  keys.reserve(store_.items());
  for (Serial serial = store_.counters().oldest; serial < store_.counters().end; ++serial) {
    if (store_.is_item(serial)) keys.push_back(serial);
  }
  return keys;
}

size_t Buffer::read(std::span<const Serial> keys, const SampleRows& to, Futures* futures) {
  Released released;
  Store::Lock lock(store_);
  std::vector<Slot> slots;
  for (Serial key : keys) {
    if (store_.is_item(key)) slots.push_back(store_.slot_of(key));
  }
  std::fill_n(to.weight, slots.size(), 1.0f);
  gather(store_, slots, to);
  if (futures) read_futures(slots, futures->seed, *futures);
  return slots.size();
}

std::vector<Chain> Buffer::chains() {
  Released released;
  Store::Lock lock(store_);
  return find_chains();
}

std::vector<Chain> Buffer::find_chains() {
  const Ring& ring = store_.ring;
  const size_t earlier_frames = shape().frames - 1;
  std::vector<Chain> chains;
  std::vector<bool> visited(ring.slots());
  for (Serial start = store_.counters().oldest; start < store_.counters().end; ++start) {
    size_t links = 0;
    uint32_t first = 0, last = 0;
    for (Slot slot = store_.slot_of(start); !visited[slot] && (ring[slot].flags & Record::kLinked);
         slot = ring[slot].next) {
      visited[slot] = true;
      last = ring[slot].flags;
      if (links++ == earlier_frames) first = last;
    }
    const bool whole =
        (first & Record::kFirst) && (last & (Record::kTerminated | Record::kTruncated));
    if (links > earlier_frames) chains.push_back({start, links - earlier_frames, whole});
  }
  return chains;
}

bool Buffer::read_chain(const Chain& chain, const SampleRows& to) {
  Released released;
  Store::Lock lock(store_);
  if (chain.start < store_.counters().oldest || chain.start >= store_.counters().end) return false;
  std::vector<Slot> slots{store_.slot_of(chain.start)};
  while (slots.size() < chain.steps + shape().frames) {
    if (!(store_.ring[slots.back()].flags & Record::kLinked)) return false;
    slots.push_back(store_.ring[slots.back()].next);
  }
  gather_chain(store_, slots, to);
  return true;
}

std::vector<Serial> Buffer::steps() {
  Released released;
  Store::Lock lock(store_);
  std::vector<Serial> steps;
  for (const Chain& chain : find_chains()) {
    steps.push_back(chain.start);
    for (size_t step = 1; step < chain.steps; ++step) steps.push_back(store_.after(steps.back()));
    steps.push_back(kEndOfChain);
  }
  return steps;
}

void Buffer::read_steps(std::span<const Serial> steps, const SampleRows& to) {
  Released released;
  Store::Lock lock(store_);
  const auto require = [](bool stored) {
    if (!stored) throw UsageError("the buffer's steps were overwritten while they were being read");
  };
  std::vector<Slot> chain(shape().frames + 1);
  for (size_t row = 0; row < steps.size(); ++row) {
    require(steps[row] >= store_.counters().oldest && steps[row] < store_.counters().end);
    chain[0] = store_.slot_of(steps[row]);
    for (size_t at = 1; at < chain.size(); ++at) {
      require(store_.ring[chain[at - 1]].flags & Record::kLinked);
      chain[at] = store_.ring[chain[at - 1]].next;
    }
    gather_step(store_, chain, to, row);
  }
}

}  // namespace rlcore
