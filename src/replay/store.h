// A replay buffer's shared mapping: what is where in it, its lock, and which slots are live.
#pragma once

#include <atomic>
#include <optional>

#include "base/robust_mutex.h"
#include "base/shared_memory.h"
#include "replay/ring.h"
#include "replay/state_pool.h"

namespace rlcore {

// A process may be killed between any two stores, and only the compiler could reorder what it
// leaves behind. So a slot loses its flags before it is reused and gains them last, with this in
// between, and Store::repair derives all else from the flags.
inline void keep_order() { std::atomic_signal_fence(std::memory_order_seq_cst); }

// A stream's open episode: places on its chain, which trail one another in this order. Steps are
// counted from the chain's first transition. Saved buffers hold these as they are.
struct Stream {
  int64_t open;
  Serial newest;    // the observation that the next transition starts from
  Serial previous;  // the transition that led there
  Serial stack;     // the oldest frame of the newest observation
  Serial waiting;   // where the next item starts, once it has enough steps
  Serial origin;    // the oldest slot that this item will read
  int64_t steps, waiting_step, origin_step;
};

// What a saved buffer keeps besides its arrays.
struct Counters {
  Serial oldest, end;  // the live serials
  uint64_t seed, draws;
  uint64_t added, sampled, interruptions, dropped_updates;
  double largest_mass;
  uint32_t states;
};

// Everything but the constructor needs the Lock.
class Store {
 public:
  class Lock {
   public:
    explicit Lock(Store& store) : mutex_(store.header_.mutex) {
      if (mutex_.lock()) store.repair();
    }
    Lock(const Lock&) = delete;
    ~Lock() { mutex_.unlock(); }

   private:
    RobustMutex& mutex_;
  };

  enum class Memory { kNew, kNewInFile, kExisting };

  static size_t bytes_needed(const BufferShape& shape);
  // The most of that which episodes of any length touch.
  static size_t bytes_expected(const BufferShape& shape);
  // The descriptor is that of a zeroed file or an existing buffer, of the size needed.
  Store(BufferShape shape, Memory memory, int descriptor, uint64_t seed);

  int descriptor() const { return memory_.descriptor(); }
  Counters& counters() const { return header_.counters; }
  std::span<Stream> streams() const {
    return {reinterpret_cast<Stream*>(&header_ + 1), shape.streams};
  }
  // Serials from before a wipe may name other contents after it.
  uint64_t wipes() const { return header_.wipes; }
  size_t items() const { return header_.items; }
  // The steps that count against the capacity.
  size_t size() const { return shape.sequences ? header_.transitions : header_.items; }

  // For live slots. These are what spare a division per step.
  Slot slot_of(Serial serial) const {
    const size_t slot = header_.oldest_slot + static_cast<size_t>(serial - counters().oldest);
    return static_cast<Slot>(slot < ring.slots() ? slot : slot - ring.slots());
  }
  Serial serial_of(Slot slot) const {
    const Slot oldest = header_.oldest_slot;
    return counters().oldest +
           static_cast<Serial>(slot >= oldest ? slot - oldest : slot + ring.slots() - oldest);
  }
  Serial after(Serial serial) const { return serial_of(ring[slot_of(serial)].next); }
  bool is_item(Serial serial) const {
    return serial >= counters().oldest && serial < counters().end &&
           (ring[slot_of(serial)].flags & Record::kItem);
  }

  Serial take_slot();
  void evict_oldest();
  void count_transition() { ++header_.transitions; }
  void list_item(Serial item, Serial origin, double mass);
  // The serial from which on there are exactly `count` items, or all if fewer. Amortised O(1) for
  // as long as `count` stays the same.
  Serial start_of_newest(size_t count);

  void set_mass(Slot slot, double mass);
  // Must follow any change of items or masses before the lock is given up.
  void refresh_tree();

  // The arrays that a saved buffer holds: streams, records, masses and states.
  std::vector<std::span<std::byte>> sections() const;
  // Restoring is `prepare`, filling the sections, and `accept`. Both throw unless what they were
  // given is safe to use.
  void prepare(const Counters& saved);
  void accept();
  // Empties the buffer whatever its sections hold. Keys from before `earlier.end` count as late.
  void wipe(const Counters& earlier);

  const BufferShape shape;
  Ring ring;

 private:
  struct alignas(kCacheLine) Header {
    RobustMutex mutex;
    Counters counters;
    Slot oldest_slot;
    size_t items, transitions;
    Serial recent_start;
    size_t recent_items;
    size_t committed;  // bytes of the mapping that have been backed ahead of the writers
    uint32_t next_free_state;
    uint64_t wipes;
  };

  static size_t ring_offset(const BufferShape& shape);
  void unlist_item(Slot slot);
  void commit_ahead();
  void recount();
  void repair();

  SharedMemory memory_;
  Header& header_;
  std::vector<Slot> changed_;  // leaves set since the last refresh

 public:
  std::optional<SumTree> tree;
  StatePool states;
};

}  // namespace rlcore
