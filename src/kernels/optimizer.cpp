#include "kernels/optimizer.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/parallel.h"

namespace rlcore {
namespace {

// In multiply-adds per parameter: a root, a division, and four arrays that are seldom in cache.
constexpr size_t kStepCost = 16;
// One layer often holds nearly all the parameters, so threads share them by the piece.
constexpr size_t kPieceFloats = 16'384;

}  // namespace

Optimizer::Optimizer(State state) : state_(std::move(state)) {
  size_t count = 0;
  for (std::span<float> parameter : state_.parameters) {
    for (size_t at = 0; at < parameter.size(); at += kPieceFloats) {
      pieces_.push_back(
          {parameter.subspan(at, std::min(kPieceFloats, parameter.size() - at)), count + at});
    }
    count += parameter.size();
  }
  gradient_.resize(count);
}

float* Optimizer::gradient_of(std::span<const float> wanted) {
  float* gradient = gradient_.data();
  for (std::span<float> parameter : state_.parameters) {
    if (parameter.data() == wanted.data() && parameter.size() == wanted.size()) return gradient;
    gradient += parameter.size();
  }
  throw std::invalid_argument("the optimizer does not train this parameter");
}

void Optimizer::take(const Net& net, const Shards& shards) {
  shards.sum([&](size_t l) {
    const Net::Layer& layer = net.layers[l];
    return std::pair(gradient_of({layer.weight, layer.inputs * layer.outputs}),
                     gradient_of({layer.bias, layer.outputs}));
  });
}

void Optimizer::step() {
  const VectorOps& ops = vector_ops();
  const double scale =
      state_.max_norm / (std::sqrt(ops.sum_of_squares(gradient_.data(), gradient_.size())) + 1e-6);
  const double steps = ++*state_.steps;
  const AdamStep step{static_cast<float>(scale > 1 ? 1 : scale),
                      static_cast<float>(*state_.learning_rate / (1 - std::pow(kBeta1, steps))),
                      static_cast<float>(1 / (1 - std::pow(kBeta2, steps))),
                      static_cast<float>(state_.epsilon)};
  // Small ones are left to the caller, which reads them next.
  const size_t work = gradient_.size() > 32'768 ? kStepCost * gradient_.size() : 0;
  for_each_job(pieces_.size(), work, [&](size_t index) {
    const auto [values, at] = pieces_[index];
    ops.adam(step, values.data(), state_.first_moment + at, state_.second_moment + at,
             gradient_.data() + at, values.size());
  });
}

}  // namespace rlcore
