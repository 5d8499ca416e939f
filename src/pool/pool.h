// The one interface to a pool of envs, and the bookkeeping that every backend shares.
#pragma once

#include <atomic>
#include <limits>
#include <vector>

#include "base/host.h"
#include "pool/results.h"

namespace rlcore {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

// All columns here are indexed by env id, whichever ids a call names. Ids are distinct and in
// range. An env whose step or reset threw must be reset before it steps again.
class Pool {
 public:
  // Held around each use, since a call can release the host to a thread that makes another.
  class Use {
   public:
    explicit Use(Pool& pool);
    Use(const Use&) = delete;
    ~Use() { pool_.in_use_ = false; }

   private:
    Pool& pool_;
  };

  explicit Pool(PoolShape shape);
  virtual ~Pool() = default;

  const PoolShape& shape() const { return shape_; }
  Ids all() const { return all_; }
  // Where resets and `receive` leave their rows.
  Results outputs() const { return {outputs_.columns(), shape_}; }
  // Grows with every step and reset, so that a user of the pool can tell that there was another.
  uint64_t version() const { return version_; }
  bool in_flight(int64_t env) const { return state_[env] == State::kInFlight; }
  bool needs_reset(int64_t env) const { return state_[env] == State::kNeedsReset; }
  size_t in_flight() const { return flying_.size(); }
  virtual bool steps_subsets() const { return true; }
  // Whether its results never need Results::complete.
  virtual bool writes_every_final() const { return false; }

  void step(Ids ids, Columns actions, const Results& out);

  void send(Ids ids, Columns actions);
  // Waits until `count` of the sent envs, or all if fewer, have finished, or for `timeout` seconds.
  // Returns at most `count` ids, ascending; those sent earliest are chosen.
  std::vector<int64_t> receive(size_t count, double timeout);
  // Waits for exactly these.
  void receive(Ids ids);
  // Waits until none of these is running. Their finished steps can still be received.
  void settle(Ids ids) { await(ids, ids.size(), kForever); }

  // A backend's reset goes between these two, and writes obs and info in the outputs.
  void begin_reset(Ids ids);
  void finish_reset(Ids ids);
  // Makes these envs need a reset, and drops their steps in flight.
  void abandon(Ids ids);

 protected:
  virtual void run(Ids ids, Columns actions, const Results& out) = 0;
  // A backend that runs in the caller needs none of the rest: its steps finish within `start`.
  virtual void start(Ids ids, Columns actions) { run(ids, actions, outputs()); }
  virtual bool finished(int64_t /*env*/) const { return true; }
  virtual void await(Ids /*ids*/, size_t /*count*/, double /*timeout*/) {}
  // Puts finished steps in the outputs.
  virtual void fetch(Ids /*ids*/) {}

 private:
  enum class State : uint8_t { kNeedsReset, kIdle, kInFlight };

  void require_idle(Ids ids) const;
  void set_state(Ids ids, State state);

  PoolShape shape_;
  Table outputs_;
  std::vector<int64_t> all_;
  std::vector<int64_t> flying_;  // in the order sent
  std::vector<State> state_;
  size_t idle_ = 0;
  uint64_t version_ = 0;
  std::atomic<bool> in_use_{false};
};

}  // namespace rlcore
