#include "kernels/dqn_step.h"

#include <numeric>

#include "kernels/distributions.h"
#include "kernels/parallel.h"

namespace rlcore {

float DqnSteps::action_value(const float* output, size_t action) const {
  const size_t count = actions_.count;
  if (online_.outputs() == count) return output[action];
  return output[action] + (output[count] - std::accumulate(output, output + count, 0.0f) /
                                               static_cast<float>(count));
}

void DqnSteps::load(const PackedNet& net, float* tile, const float* obs, size_t rows) const {
  for (size_t k = 0; k < rows; ++k) scaler_.prepare(obs + k * scaler_.width, net.input(tile)[k]);
}

std::array<float, 2> DqnSteps::step(const Batch& batch, float* priorities) {
  scaler_.update(batch.obs, batch.rows);
  const size_t work = tile_count(batch.rows) > 1 ? 5 * batch.rows * online_.parameters() : 0;
  for_each_job(2, work, [&](size_t job) {
    job ? packed_target_.pack(target_, false) : packed_online_.pack(online_, true);
  });
  shards_.begin(packed_online_, batch.rows);

  const PackedNet &online = packed_online_, &target = packed_target_;
  const float per_row = 1 / static_cast<float>(batch.rows);
  const size_t count = actions_.count, outputs = online_.outputs();
  std::vector<std::array<double, 2>> sums(shards_.count());
  for_each_job(shards_.count(), work, [&](size_t shard) {
    float *tile = thread_scratch(2 * online.tile_floats()), *other = tile + online.tile_floats();
    double loss = 0, total_value = 0;
    shards_.each_tile(shard, [&](size_t first, size_t rows, bool fresh) {
      const float* next_obs = batch.next_obs + first * scaler_.width;
      load(target, other, next_obs, rows);
      target.forward(other, rows);
      if (double_targets_) {
        load(online, tile, next_obs, rows);
        online.forward(tile, rows);
      }
      float targets[kTileRows];
      for (size_t k = 0; k < rows; ++k) {
        const size_t best = argmax(online.output(double_targets_ ? tile : other)[k], count);
        targets[k] = batch.reward[first + k] +
                     batch.discount[first + k] * action_value(target.output(other)[k], best);
      }

      load(online, tile, batch.obs + first * scaler_.width, rows);
      online.forward(tile, rows);
      for (size_t k = 0; k < rows; ++k) {
        const auto action = static_cast<size_t>(batch.action[first + k] - actions_.start);
        const float value = action_value(online.output(tile)[k], action),
                    error = value - targets[k];
        const float size = priorities[first + k] = std::abs(error),
                    weight = batch.weight[first + k];
        loss += weight * (size < 1 ? 0.5f * error * error : size - 0.5f);
        total_value += value;

        const float pull = weight * std::clamp(error, -1.0f, 1.0f) * per_row;
        float* slope = online.output(other)[k];
        std::fill_n(slope, count, outputs > count ? -pull / static_cast<float>(count) : 0.0f);
        if (outputs > count) slope[count] = pull;
        slope[action] += pull;
      }
      online.backward(tile, other, rows, shards_.gradients(shard), fresh, false);
    });
    sums[shard] = {loss, total_value};
  });
  optimizer_.take(online_, shards_);
  optimizer_.step();

  double loss = 0, value = 0;
  for (const auto& part : sums) loss += part[0], value += part[1];
  return {static_cast<float>(loss) * per_row, static_cast<float>(value) * per_row};
}

}  // namespace rlcore
