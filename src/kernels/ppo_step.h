// PPO's gradient steps: gather, forward, loss, backward, clipping and Adam in one call.
#pragma once

#include <array>

#include "kernels/optimizer.h"

namespace rlcore {

class PpoSteps {
 public:
  struct Rollout {
    const float* features;
    const int64_t* choice;  // for a categorical policy
    const float* draw;      // for a Gaussian one
    const float *log_prob, *advantage, *target;
  };
  struct Weights {
    float clip, value, entropy;
  };
  // The policy's loss, the critic's, the entropy and the approximate divergence.
  using Metrics = std::array<float, 4>;

  // `log_std` is empty for a categorical policy. The optimizer trains exactly these.
  PpoSteps(Net actor, Net critic, std::span<float> log_std, Optimizer& optimizer, Weights weights)
      : actor_(std::move(actor)),
        critic_(std::move(critic)),
        log_std_(log_std),
        optimizer_(optimizer),
        weights_(weights) {}

  const Net& actor() const { return actor_; }
  bool is_gaussian() const { return !log_std_.empty(); }

  // One step on these rows, which are not empty, and in range as the choices are.
  Metrics step(const Rollout& rollout, std::span<const int64_t> rows);

 private:
  struct alignas(kCacheLine) Sums {
    double policy_loss = 0, value_loss = 0, entropy = 0, divergence = 0;
    std::vector<double> log_std_slope;
  };

  // These fill the slope of the loss for one tile, given the net's output.
  void categorical_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output,
                        Rows slope, Sums& sums) const;
  void gaussian_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output, Rows slope,
                     Sums& sums) const;
  void value_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output, Rows slope,
                  Sums& sums) const;
  // The slope of the clipped objective's loss with respect to the log-probability.
  float surrogate(const Rollout& rollout, int64_t row, float log_prob, Sums& sums) const;

  Net actor_, critic_;
  std::span<float> log_std_;
  Optimizer& optimizer_;
  Weights weights_;
  PackedNet packed_[2];
  Shards shards_[2];
  float per_row_ = 0, log_scale_ = 0;
  std::vector<float> inverse_std_;
};

}  // namespace rlcore
