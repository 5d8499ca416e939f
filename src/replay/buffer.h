// The replay buffer: a ring, its streams and its priorities, in one shared mapping under one lock.
#pragma once

#include <optional>
#include <vector>

#include "base/robust_mutex.h"
#include "base/shared_memory.h"
#include "replay/ring.h"

namespace rlcore {

struct BufferShape {
  size_t capacity, streams;
  std::vector<size_t> obs, action;  // bytes per row of each leaf
  size_t n_step = 1;
  double gamma = 0.99;
  bool prioritized = false;
  double alpha = 0, epsilon = 0;
  bool weigh_by_buffer = false;
};

struct Transitions {
  Columns obs, action, next_obs;
  Columns final_obs;  // read in place of next_obs where the episode ends
  const double* reward;
  const bool *terminated, *truncated;
  // Optional, for a writer whose obs is always its last next_obs: where the buffer put that, kept
  // up by the buffer for each row. It spares comparing the two.
  Serial* follows = nullptr;
};

struct SampleRows {
  Columns obs, action, next_obs;
  float *reward, *discount, *weight;
  bool* terminated;
  Serial* key;
};

struct BufferCounts {
  size_t size;
  uint64_t added, interruptions, dropped_updates;
};

// Every method takes the lock, so any thread or forked process may call any of them. Stream ids are
// in range. A method that throws has changed nothing.
class Buffer {
 public:
  static size_t bytes_needed(const BufferShape& shape);
  Buffer(BufferShape shape, uint64_t seed);

  const BufferShape& shape() const { return shape_; }
  BufferCounts counts();

  // Appends row rows[k] to stream streams[k]. A row whose obs is not the stream's last next_obs
  // truncates the open episode first, as do the streams in `cut`.
  void add(Ids streams, Ids rows, const Transitions& from, Ids cut = {});
  // Appends `count` consecutive steps that belong to no stream. The last ends the episode.
  void add_episode(size_t count, const Transitions& from);
  // Ends these streams' open episodes as truncated.
  void truncate(Ids streams);

  // Draws with replacement, and gathers n-step windows and weights.
  void sample(size_t count, double beta, const SampleRows& to);
  // Skips and counts keys whose slots have been reused. The last of a repeated key wins.
  void update_priorities(std::span<const Serial> keys, std::span<const double> priorities);

 private:
  // A stream's open episode: the serial of its newest observation, and the slot that leads there.
  struct Stream {
    bool open;
    Slot previous;
    Serial previous_serial, newest;
  };
  struct alignas(kCacheLine) Header {
    RobustMutex mutex;
    Serial oldest, end;  // the live serials
    size_t committed;    // bytes of the mapping that have been backed ahead of the writers
    uint64_t seed, draws;
    double largest_mass;
    BufferCounts counts;
  };
  class Lock;

  std::span<Stream> streams() const;
  void repair();
  void check_rewards(Ids rows, const double* reward) const;
  void append(Stream& stream, const Transitions& from, size_t row, bool last);
  void interrupt(Stream& stream);
  Serial take_slot();
  void commit_ahead();
  void evict_oldest();
  void set_mass(Slot slot, double mass);
  void refresh_tree();

  void draw_uniform(std::span<Slot> slots);
  void draw_by_priority(std::span<Slot> slots, double beta, float* weights);
  void gather(std::span<const Slot> slots, const SampleRows& to) const;

  BufferShape shape_;
  Ring ring_;
  SharedMemory memory_;
  Header& header_;
  std::optional<SumTree> tree_;
  std::vector<Slot> changed_;  // leaves set since the last refresh; guarded by the lock
};

class Buffer::Lock {
 public:
  explicit Lock(Buffer& buffer) : mutex_(buffer.header_.mutex) {
    if (mutex_.lock()) buffer.repair();
  }
  Lock(const Lock&) = delete;
  ~Lock() { mutex_.unlock(); }

 private:
  RobustMutex& mutex_;
};

}  // namespace rlcore
