// The loop that joins a pool, a policy and storage.
#pragma once

#include <limits>

#include "collect/episode_statistics.h"
#include "collect/rollout_storage.h"
#include "pool/pool.h"
#include "replay/buffer.h"

namespace rlcore {

inline constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

class Policy {
 public:
  virtual ~Policy() = default;
  // Writes checked actions, and the buffer's fields and state, into the rows `ids`, given those
  // rows of `latest`.
  virtual void act(Ids ids, const Results& latest, Columns actions, Columns extras) = 0;
  // Further columns that it fills for each env, for the rollout.
  virtual Columns recorded() const { return {}; }
};

// How envs are grouped into calls of the policy.
struct Pacing {
  // Act on the first this many to finish. 0 waits for every env.
  size_t wait_num = 0;
  // Step the even envs while the policy acts on the odd ones, and the reverse.
  bool overlap = false;
};

// A run ends when any one limit has been reached in every env.
struct Limits {
  // Over all envs. Steps may be left in flight when this ends a run with a `wait_num`.
  int64_t steps = kUnlimited;
  int64_t steps_per_env = kUnlimited;
  std::vector<int64_t> episodes;  // per env
  bool heed_reports = true;       // see EpisodeStatistics
};

class Collector {
 public:
  // `buffer` may be null. Both must outlive the collector. Env i writes to stream streams[i].
  Collector(Pool& pool, Buffer* buffer, std::vector<int64_t> streams, Pacing pacing,
            bool envs_report);

  // False until the first `adopt`, after an error, and once anyone else has used the pool.
  bool in_step_with_pool() const { return pool_.version() == pool_version_; }
  // Takes over envs that the pool has just reset, truncating their open episodes.
  void adopt(Ids ids);
  // Stores the steps that an earlier run left in flight.
  void drain();
  Results latest() const { return {latest_.columns(), pool_.shape()}; }

  // Returns the number of steps taken. `rollout` may be null.
  int64_t run(Policy& policy, Limits limits, RolloutStorage* rollout);
  EpisodeStatistics& episodes() { return episodes_; }
  // A row per env of the buffer's fields and state. What a policy leaves alone stays as it is.
  Columns extras() const { return extras_.columns(); }
  // Pairs of a field and the info column that fills it once the step has been taken.
  using SuccessorFields = std::vector<std::pair<size_t, size_t>>;
  void fill_from_final_info(SuccessorFields fields);
  // Of the last run.
  double seconds_acting() const { return seconds_acting_; }
  // Carries on from what the caller has put in `latest` and the statistics, truncating nothing.
  void resume() {
    use_pool([] {});
  }

 private:
  void run_in_lockstep(Policy& policy, int64_t steps);
  void run_as_ready(Policy& policy, int64_t steps);
  void run_in_halves(Policy& policy);
  // Returns false, having done nothing, unless both the policy and the pool are native.
  bool run_fused(Policy& policy, int64_t steps_per_env);

  bool wants(int64_t env) const { return steps_left_[env] > 0 && episodes_.wants(env); }
  void list_ready(std::vector<int64_t>& ids, size_t first, size_t stride) const;
  void act(Policy& policy, Ids ids);
  void send(Policy& policy, Ids ids);
  void record_received(Ids ids);
  void record(Ids ids, const Results& after);
  void store(Ids ids, Columns obs, Columns actions, const Results& after);
  void store_recorded(const RolloutStorage& rollout, size_t row);

  // Makes a call of the pool that `in_step_with_pool` accounts for, unless it throws.
  template <class Call>
  void use_pool(Call call) {
    Pool::Use use(pool_);
    pool_version_ = kOutOfStep;
    call();
    pool_version_ = pool_.version();
  }

  static constexpr uint64_t kOutOfStep = std::numeric_limits<uint64_t>::max();

  Pool& pool_;
  Buffer* buffer_;
  std::vector<int64_t> streams_;
  Pacing pacing_;
  Table latest_, incoming_, actions_, extras_;
  EpisodeStatistics episodes_;
  uint64_t pool_version_ = kOutOfStep;
  std::vector<int64_t> steps_left_, kept_, kept_streams_, cut_;
  std::vector<Serial> newest_;
  int64_t steps_ = 0;
  double seconds_acting_ = 0;
  RolloutStorage* rollout_ = nullptr;
  Columns recorded_;
  std::vector<Column> recorded_step_;
  SuccessorFields successor_fields_;
};

}  // namespace rlcore
