// Adding to the buffer.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <string>

#include "base/host.h"
#include "replay/buffer.h"
#include "replay/priority.h"

namespace rlcore {
namespace {

// Below this, a write is over sooner than the host can be handed back and forth.
constexpr size_t kBytesWorthReleasing = 1 << 18;

Columns successor(const Transitions& from, size_t row) {
  return from.terminated[row] || from.truncated[row] ? from.final_obs : from.next_obs;
}

// Returns each row's mass, or nothing if no priorities are given.
std::vector<double> check(const BufferShape& shape, Ids rows, const Transitions& from) {
  const auto refuse = [](int64_t row, const std::string& why) {
    throw std::invalid_argument("row " + std::to_string(row) + ": " + why);
  };
  if (from.priority && !shape.prioritized) throw UsageError(kNotPrioritized);
  std::vector<double> masses;
  for (int64_t row : rows) {
    if (!(std::abs(from.reward[row]) <= FLT_MAX))
      refuse(row, "reward does not fit float32, in which replay stores it");
    if (from.priority) masses.push_back(mass_of(from.priority[row], row, shape));
    for (size_t c = 0; shape.frames > 1 && c < shape.obs.size(); ++c) {
      const size_t frame = shape.obs[c] / shape.frames;
      if (shape.stacked[c] &&
          std::memcmp(from.obs[c].row(row) + frame, successor(from, row)[c].row(row),
                      shape.obs[c] - frame) != 0) {
        refuse(row,
               "next_obs is not obs moved on by one frame, as frame_stack expects, oldest first");
      }
    }
  }
  return masses;
}

// Whether a row's obs is the newest observation of an open stream.
bool follows(const Store& store, const Stream& stream, const Transitions& from, size_t row) {
  if (from.follows && from.follows[row] == stream.newest) return true;
  Slot slot = store.slot_of(stream.stack);
  for (size_t frame = 0; frame < store.shape.frames; ++frame, slot = store.ring[slot].next) {
    if (!store.ring.has_frame(slot, from.obs, row, frame)) return false;
  }
  return true;
}

// One array may be both obs and next_obs of a step that changes nothing. If it is not what the
// stream last saw, though, the step has written over it.
void refuse_overwritten(const Store& store, Ids ids, Ids rows, const Transitions& from) {
  for (size_t k = 0; k < ids.size(); ++k) {
    const Stream& stream = store.streams()[ids[k]];
    if (stream.open && stream.origin >= store.counters().oldest &&
        !follows(store, stream, from, rows[k])) {
      throw std::invalid_argument(
          "obs and next_obs are the same array, which has changed since the last step; "
          "copy obs before the step that writes over it");
    }
  }
}

// Writes to one stream, under the lock.
class StreamWriter {
 public:
  StreamWriter(Store& store, Stream& stream)
      : store_(store), ring_(store.ring), shape_(store.shape), stream_(stream), open_(stream.open) {
    // Neither 0 nor 1, so that a repair gives up this stream alone.
    stream_.open = -1;
    keep_order();
  }
  StreamWriter(const StreamWriter&) = delete;
  ~StreamWriter() {
    keep_order();
    stream_.open = open_;
  }

  void interrupt() {
    if (!open_) return;
    Counters& counters = store_.counters();
    ++counters.interruptions;
    if (stream_.previous >= counters.oldest)
      ring_[store_.slot_of(stream_.previous)].flags |= Record::kTruncated;
    close();
  }

  // A mass of 0 stands for the largest seen.
  void append(const Transitions& from, size_t row, bool last, double mass) {
    Counters& counters = store_.counters();
    while (store_.size() >= shape_.capacity) store_.evict_oldest();
    // A stream that fell a whole ring behind has lost its past, or will once another slot is taken.
    const Serial survives =
        std::max(counters.oldest, counters.end + 1 - static_cast<Serial>(ring_.slots()));
    const bool lapped = open_ && stream_.origin < survives;
    if (lapped) close();
    if (open_ && !follows(store_, stream_, from, row)) interrupt();
    if (!open_) begin(from, row);

    const Serial next = store_.take_slot();
    const Slot slot = store_.slot_of(stream_.newest);
    Record& record = ring_[slot];
    record.next = store_.slot_of(next);
    record.reward = static_cast<float>(from.reward[row]);
    ring_.write_frame(record.next, successor(from, row), row, shape_.frames - 1);
    ring_.write_step(slot, from.action, from.fields, row);

    const bool terminated = from.terminated[row];
    const bool truncated = from.truncated[row] || (last && !terminated);
    const bool keeps_state =
        !shape_.state.empty() &&
        (stream_.steps == 0 || (stream_.steps + shape_.burn_in) % shape_.stride == 0);
    if (keeps_state) ring_.lineage(slot).state = store_.states.store(from.state, row);
    if (ring_.has_lineage())
      ring_.lineage(slot).mass = static_cast<float>(std::min<double>(mass, FLT_MAX));
    keep_order();
    record.flags = Record::kLinked | Record::kTransition | terminated * Record::kTerminated |
                   truncated * Record::kTruncated |
                   (stream_.steps == 0 && !lapped) * Record::kFirst |
                   keeps_state * Record::kHasState;

    store_.count_transition();
    ++counters.added;
    counters.largest_mass = std::max(counters.largest_mass, mass);
    if (from.follows) from.follows[row] = next;
    stream_.previous = stream_.newest;
    stream_.stack = shape_.frames == 1 ? next : store_.after(stream_.stack);
    stream_.newest = next;
    if (++stream_.steps - stream_.waiting_step == static_cast<int64_t>(shape_.length))
      list_waiting(mass);
    if (terminated || truncated) close();
  }

 private:
  // Stores an episode's first observation whole.
  void begin(const Transitions& from, size_t row) {
    const Serial start = store_.counters().end;
    for (size_t frame = 0; frame < shape_.frames; ++frame) {
      const Slot slot = store_.slot_of(store_.take_slot());
      ring_.write_frame(slot, from.obs, row, frame);
      if (frame == 0) continue;
      Record& earlier = ring_[store_.slot_of(start + static_cast<Serial>(frame) - 1)];
      earlier.next = slot;
      keep_order();
      earlier.flags = Record::kLinked;
    }
    const Serial newest = store_.counters().end - 1;
    stream_ = {.open = -1,
               .newest = newest,
               .previous = 0,
               .stack = start,
               .waiting = newest,
               .origin = start,
               .steps = 0,
               .waiting_step = 0,
               .origin_step = 0};
    open_ = true;
  }

  // The largest that its writer gave any step of the waiting sequence.
  double sequence_mass() const {
    double largest = 0;
    Slot slot = store_.slot_of(stream_.waiting);
    for (int64_t step = stream_.waiting_step; step < stream_.steps;
         ++step, slot = ring_[slot].next) {
      if (ring_.lineage(slot).mass == 0) return 0;
      largest = std::max<double>(largest, ring_.lineage(slot).mass);
    }
    return largest;
  }

  // Makes the waiting item one that can be sampled, and moves on to the next.
  void list_waiting(double mass) {
    if (shape_.sequences) mass = sequence_mass();
    store_.list_item(stream_.waiting, stream_.origin,
                     mass > 0 ? mass : store_.counters().largest_mass);
    const int64_t next_start =
        std::min(stream_.waiting_step + static_cast<int64_t>(shape_.stride), stream_.steps);
    for (; stream_.waiting_step < next_start; ++stream_.waiting_step)
      stream_.waiting = store_.after(stream_.waiting);
    for (; stream_.origin_step + static_cast<int64_t>(shape_.burn_in) < next_start;
         ++stream_.origin_step)
      stream_.origin = store_.after(stream_.origin);
  }

  // The sequences that an episode's end cuts short are listed as they are.
  void close() {
    while (stream_.waiting_step < stream_.steps && stream_.origin >= store_.counters().oldest)
      list_waiting(0);
    open_ = false;
  }

  Store& store_;
  const Ring& ring_;
  const BufferShape& shape_;
  Stream& stream_;
  bool open_;
};

}  // namespace

void Buffer::add(Ids ids, Ids rows, const Transitions& from, Ids cut) {
  Released released(rows.size() * sum(shape().obs) > kBytesWorthReleasing);
  const std::vector<double> masses = check(shape(), rows, from);
  std::optional<Store::Lock> lock;
  wait_for(Turn::kToAdd, lock);
  if (from.obs_is_next_obs) refuse_overwritten(store_, ids, rows, from);
  for (int64_t id : cut) StreamWriter(store_, store_.streams()[id]).interrupt();
  for (size_t k = 0; k < ids.size(); ++k) {
    StreamWriter(store_, store_.streams()[ids[k]])
        .append(from, rows[k], false, masses.empty() ? 0 : masses[k]);
  }
  store_.refresh_tree();
}

void Buffer::add_episodes(size_t count, const Transitions& from) {
  Released released(count * sum(shape().obs) > kBytesWorthReleasing);
  std::vector<int64_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  const std::vector<double> masses = check(shape(), rows, from);
  std::optional<Store::Lock> lock;
  wait_for(Turn::kToAdd, lock);
  Stream stream{};
  StreamWriter writer(store_, stream);
  for (size_t row = 0; row < count; ++row)
    writer.append(from, row, row + 1 == count, masses.empty() ? 0 : masses[row]);
  store_.refresh_tree();
}

void Buffer::truncate(Ids ids) {
  Store::Lock lock(store_);
  for (int64_t id : ids) StreamWriter(store_, store_.streams()[id]).interrupt();
  store_.refresh_tree();
}

}  // namespace rlcore
