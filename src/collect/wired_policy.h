// What captured policies share: their inputs and outputs are arrays with a row for every env.
#pragma once

#include <functional>
#include <optional>

#include "base/noise.h"
#include "collect/collector.h"

namespace rlcore {

// An action that the env's space does not hold. It is in the policy's own `actions`.
struct BadAction {
  int64_t env;
};

// For one run, during which the weights must not change.
class WiredPolicy : public Policy {
 public:
  // The columns are the memory of the slots.
  struct Wiring {
    std::vector<std::byte*> slots;
    // Pairs of a slot and the column of Results::seen that it reads.
    std::vector<std::pair<size_t, size_t>> seen;
    std::vector<Column> action, recorded;
    // Whether these rows of that leaf of `action` are all within the space.
    std::function<bool(size_t, const std::byte*, size_t)> accepts;

    Noise* noise = nullptr;
    // Each env's float32 draws: first the uniform ones, then the normal ones.
    Column draws{};
    size_t uniform_draws = 0;

    struct Memory {
      Column state, initial, next;
    };
    std::optional<Memory> memory;

    // Pairs of one of the buffer's extras and what fills it: a column of the slots, or of
    // Results::seen.
    std::vector<std::pair<size_t, Column>> stored;
    std::vector<std::pair<size_t, size_t>> stored_seen;
  };

  // Some steps of every env, for a policy and a pool that both run on any thread.
  struct Stretch {
    Ids envs;
    Results latest;
    Columns actions;
    size_t steps;
    // Another stretch follows at once.
    bool goes_on;
    // Of one step of all the envs, in multiply-adds.
    size_t env_work;
    // Takes that step of these consecutive envs, with `actions` and into `latest`.
    std::function<void(size_t, Ids)> step;
  };

  Columns recorded() const override { return wiring_.recorded; }
  Columns actions() const { return wiring_.action; }
  bool fills_extras() const { return !wiring_.stored.empty() || !wiring_.stored_seen.empty(); }

  // Whether a stretch has parts that can run at the same time.
  virtual bool is_divisible() const = 0;
  virtual void run(const Stretch& stretch) = 0;

 protected:
  WiredPolicy(Wiring wiring, size_t envs);

  // Must come before the slots are read, and again whenever `latest` has moved.
  void read_from(const Results& latest);
  // These go before and after the computation. Any thread may call them, for envs of its own.
  void draw_and_clear(Ids envs, const Results& latest) const;
  void deliver(Ids envs, const Results& latest, Columns actions, Columns extras) const;

  Wiring wiring_;
};

}  // namespace rlcore
