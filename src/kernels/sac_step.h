// SAC's update: both critics, the actor, the temperature and the targets in one call.
#pragma once

#include <array>

#include "kernels/optimizer.h"
#include "kernels/scaler.h"

namespace rlcore {

class SacSteps {
 public:
  struct Parts {
    Net actor;
    std::array<Net, 2> critics, targets;
    Scaler scaler;
    std::span<const float> centre, radius;  // of the action's Box
    float* log_temperature;
    float tau;
  };
  struct Batch {
    size_t rows;
    const float *obs, *next_obs, *action, *reward, *discount, *weight;
    const float *next_noise, *noise;  // standard normal, shaped as the actions
  };
  // The critics' loss, the actor's, the entropy and the temperature.
  using Metrics = std::array<float, 4>;

  // One optimizer trains the actor and the temperature, and the other the critics.
  SacSteps(Parts parts, Optimizer& acting, Optimizer& judging)
      : parts_(std::move(parts)), acting_(acting), judging_(judging) {}

  size_t obs_size() const { return parts_.scaler.width; }
  size_t action_size() const { return parts_.centre.size(); }

  // Writes each row's mean absolute TD error.
  Metrics step(const Batch& batch, float* priorities);

 private:
  struct Tiles;
  struct alignas(kCacheLine) Sums {
    double squared_error = 0, value = 0, log_prob = 0;
  };

  // Runs the actor on a tile of observations, and puts them with its actions in the critics' input.
  void act(const Tiles& tiles, const float* obs, const float* noise, size_t rows,
           float* log_probs) const;
  void critic_gradients(const Batch& batch, size_t shard, float* priorities, Sums& sums) const;
  void actor_gradients(const Batch& batch, size_t shard, Sums& sums) const;
  void move_target(size_t index) const;

  Parts parts_;
  Optimizer &acting_, &judging_;
  PackedNet actor_, critics_[2], targets_[2];
  Shards actor_shards_, critic_shards_[2];
  float temperature_ = 0;
};

}  // namespace rlcore
