// DQN's update: normaliser, targets, forward, loss, backward, clipping and Adam in one call.
#pragma once

#include <array>

#include "kernels/optimizer.h"
#include "kernels/scaler.h"

namespace rlcore {

class DqnSteps {
 public:
  struct Batch {
    size_t rows;
    const float *obs, *next_obs;
    const int64_t* action;  // in the env's units, and in range
    const float *reward, *discount, *weight;
  };
  struct Actions {
    int64_t start;
    size_t count;  // a dueling net has one more output
  };

  DqnSteps(Net online, Net target, Scaler scaler, Optimizer& optimizer, Actions actions,
           bool double_targets)
      : online_(std::move(online)),
        target_(std::move(target)),
        scaler_(scaler),
        optimizer_(optimizer),
        actions_(actions),
        double_targets_(double_targets) {}

  const Net& online() const { return online_; }
  Actions actions() const { return actions_; }

  // Writes each row's absolute TD error, and returns the loss and the mean value.
  std::array<float, 2> step(const Batch& batch, float* priorities);

 private:
  float action_value(const float* output, size_t action) const;
  void load(const PackedNet& net, float* tile, const float* obs, size_t rows) const;

  Net online_, target_;
  Scaler scaler_;
  Optimizer& optimizer_;
  Actions actions_;
  bool double_targets_;
  PackedNet packed_online_, packed_target_;
  Shards shards_;
};

}  // namespace rlcore
