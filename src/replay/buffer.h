// The replay buffer's operations.
#pragma once

#include <functional>

#include "replay/chain_index.h"
#include "replay/store.h"

namespace rlcore {

// Rows to add. A column of `fields` or `state` may have row_bytes 0, for one value in every row.
struct Transitions {
  Columns obs, action, next_obs;
  Columns final_obs;  // read in place of next_obs where the episode ends
  const double* reward;
  const bool *terminated, *truncated;
  Columns fields = {}, state = {};
  const double* priority = nullptr;  // null gives the largest seen
  // Optional, for a writer whose obs is always its last next_obs: where the buffer put that, kept
  // up by the buffer for each row. It spares comparing the two.
  Serial* follows = nullptr;
  bool obs_is_next_obs = false;  // the caller passed the same memory as both
};

// Where items go. With sequences of L = burn_in + length steps, obs has L + 1 rows per item;
// action, fields, reward, discount and next_index have L; and there is no next_obs.
struct SampleRows {
  Columns obs, action, next_obs, fields, state;
  float *reward, *discount, *weight;
  bool* terminated;
  Serial* key;
  int64_t *length, *burn_in, *next_index;  // sequences only
};

// What hindsight needs to relabel some of a batch of single steps. The k-th of those is `row[k]`.
struct Futures {
  double share;   // each row's chance of being one
  uint64_t seed;  // chooses the rows and their goals, unless `sample` does
  int64_t* row;
  Columns goal;      // the newest frame of any later observation of the row's episode
  int64_t* length;   // of the row's window
  SampleRows steps;  // n_step rows for each, as gather_window fills them
  size_t count = 0;
};

// An episode, or what is stored of one.
struct Chain {
  Serial start;
  size_t steps;
  bool whole;
};

struct BufferCounts {
  size_t size, items;
  uint64_t added, sampled, interruptions, dropped_updates;
  double total_mass;
  uint64_t seed;
};

// Every method takes the lock, so any thread or process may call any of them. Stream ids are in
// range. A method that throws has changed nothing.
class Buffer {
 public:
  Buffer(BufferShape shape, Store::Memory memory, int descriptor, uint64_t seed)
      : store_(std::move(shape), memory, descriptor, seed) {}

  const BufferShape& shape() const { return store_.shape; }
  int descriptor() const { return store_.descriptor(); }
  BufferCounts counts();
  // Calls `action` with the lock held, for saving and restoring.
  void with_store(const std::function<void(Store&)>& action);

  // Appends row rows[k] to stream streams[k]. A row whose obs is not the stream's last next_obs
  // truncates the open episode first, as do the streams in `cut`.
  void add(Ids streams, Ids rows, const Transitions& from, Ids cut = {});
  // Appends `count` consecutive steps that belong to no stream. The last ends its episode.
  void add_episodes(size_t count, const Transitions& from);
  // Ends these streams' open episodes as truncated.
  void truncate(Ids streams);
  void clear();

  // Draws with replacement, from the newest `recent` items if that is not 0. A negative beta stands
  // for the scheduled one.
  void sample(size_t count, size_t recent, double beta, const SampleRows& to,
              Futures* futures = nullptr);
  // Skips and counts keys whose slots have been reused. The last of a repeated key wins.
  void update_priorities(std::span<const Serial> keys, std::span<const double> priorities);

  // The next number of the stream that sampling uses.
  uint64_t draw();
  // Every item's key, oldest first.
  std::vector<Serial> keys();
  // Reads those of these items that are still stored, with weight 1, and returns how many.
  size_t read(std::span<const Serial> keys, const SampleRows& to, Futures* futures = nullptr);
  // O(capacity).
  std::vector<Chain> chains();
  // Reads a chain's steps and one more observation, with rewards as they were added, and its last
  // step's `terminated`. Returns false if it has been overwritten since.
  bool read_chain(const Chain& chain, const SampleRows& to);
  // Where each step's observation starts, chain after chain, with kEndOfChain after each.
  // O(capacity).
  std::vector<Serial> steps();
  static constexpr Serial kEndOfChain = -1;
  // Reads those steps a row each, as they were added. Throws if one has been overwritten since.
  void read_steps(std::span<const Serial> steps, const SampleRows& to);
  // Reads likewise up to `count` of the single steps that were added last, and returns how many.
  size_t read_newest(size_t count, const SampleRows& to);

 private:
  enum class Turn { kToAdd, kToSample };
  // Holds the lock, from a moment when the limit on samples per insert allows this side to go on.
  void wait_for(Turn turn, std::optional<Store::Lock>& lock);
  // The caller holds the lock.
  std::vector<Chain> find_chains();
  void read_futures(std::span<const Slot> items, uint64_t seed, Futures& to);

  Store store_;
  ChainIndex index_;  // empty unless there is hindsight
};

}  // namespace rlcore
