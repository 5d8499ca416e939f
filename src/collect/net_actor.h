// A stock feed-forward policy that acts without Python.
#pragma once

#include "base/noise.h"
#include "collect/collector.h"
#include "kernels/dense.h"
#include "kernels/scaler.h"

namespace rlcore {

// What a policy is, as borrowed arrays. Its observation is one array, and its action another.
struct PolicyDescription {
  enum class Head { kCategorical, kGreedy, kGaussian, kSquashed };

  bool is_discrete() const { return head == Head::kCategorical || head == Head::kGreedy; }

  Net net;
  Scaler scaler;
  size_t obs_item_bytes;  // which tells uint8, float32 and float64 apart
  Head head;
  size_t actions;     // how many there are to choose from, or how many floats one has
  int64_t start = 0;  // the first choice
  const float* log_std = nullptr;
  const float *centre = nullptr, *radius = nullptr, *low = nullptr, *high = nullptr;
};

// For one run, during which the weights must not change.
class NetActor : public Actor {
 public:
  struct Exploring {
    Noise* noise = nullptr;  // null acts deterministically
    // For the greedy head. `held` has each env's random action, or -1; it may be null.
    double epsilon = 0, hold = 1;
    int64_t* held = nullptr;
  };

  NetActor(const PolicyDescription& policy, const PoolShape& shape, Exploring exploring);

  void act(Ids ids, const Results& latest, Columns actions, Columns extras) override;
  // For at most kTileRows envs. Any thread may call it, for envs of its own.
  void act_on_tile(Ids envs, const Results& latest, Columns actions);
  size_t multiply_adds_per_env() const { return net_.multiply_adds_per_row(); }
  // The draw and its log-probability, for the heads that have them.
  Columns recorded() const override { return recorded_.columns(); }

 private:
  // For a categorical draw, `output` is log-probabilities.
  int64_t choose(const float* output, const float* probabilities, size_t env, bool first);
  void move(const float* output, size_t env, float* action);

  const PolicyDescription& policy_;
  Exploring exploring_;
  PackedNet net_;
  Table recorded_;
};

}  // namespace rlcore
