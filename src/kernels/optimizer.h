#pragma once

#include "kernels/shards.h"

namespace rlcore {

// Adam with clipping by the gradient's norm, over borrowed parameters and state.
class Optimizer {
 public:
  // The moments are flat, with the parameters in this order.
  struct State {
    std::vector<std::span<float>> parameters;
    float *first_moment, *second_moment;
    const float* learning_rate;
    double* steps;
    double max_norm, epsilon;
  };

  explicit Optimizer(State state);

  const std::vector<std::span<float>>& parameters() const { return state_.parameters; }
  // Where the gradient of this parameter goes. Throws if it is not one of these.
  float* gradient_of(std::span<const float> parameter);
  void take(const Net& net, const Shards& shards);
  void step();

 private:
  struct Piece {
    std::span<float> values;
    size_t offset;
  };

  State state_;
  std::vector<Piece> pieces_;
  std::vector<float> gradient_;
};

}  // namespace rlcore
