#include "kernels/sac_step.h"

#include "kernels/distributions.h"
#include "kernels/parallel.h"
#include "kernels/pass.h"

namespace rlcore {

// One thread's memory. The two critics' tiles serve their targets as well.
struct SacSteps::Tiles {
  explicit Tiles(const SacSteps& steps) {
    const size_t size = std::max(steps.actor_.tile_floats(), steps.critics_[0].tile_floats());
    actor = thread_scratch(4 * size);
    critics[0] = actor + size, critics[1] = actor + 2 * size, slopes = actor + 3 * size;
  }

  float *actor, *critics[2], *slopes;
};

void SacSteps::act(const Tiles& tiles, const float* obs, const float* noise, size_t rows,
                   float* log_probs) const {
  const size_t width = obs_size(), size = action_size();
  const Rows inputs = actor_.input(tiles.actor), joined = critics_[0].input(tiles.critics[0]);
  for (size_t k = 0; k < rows; ++k) parts_.scaler.prepare(obs + k * width, inputs[k]);
  actor_.forward(tiles.actor, rows);
  copy_floats(joined, inputs.data, inputs.stride, rows, width);
  for (size_t k = 0; k < rows; ++k) {
    const float* output = actor_.output(tiles.actor)[k];
    log_probs[k] = 0;
    for (size_t d = 0; d < size; ++d) {
      const float log_std = std::clamp(output[size + d], kLeastLogStd, kMostLogStd),
                  drawn = noise[k * size + d];
      const float u = output[d] + std::exp(log_std) * drawn, decay = std::exp(-2 * std::abs(u));
      joined[k][width + d] = std::copysign((1 - decay) / (1 + decay), u);
      const float log_slope = 2 * (std::log(2 / (1 + decay)) - std::abs(u));
      log_probs[k] -= 0.5f * drawn * drawn + log_std + kHalfLogTau + log_slope;
    }
  }
  copy_floats(critics_[1].input(tiles.critics[1]), joined.data, joined.stride, rows, width + size);
}

void SacSteps::critic_gradients(const Batch& batch, size_t shard, float* priorities,
                                Sums& sums) const {
  const Tiles tiles(*this);
  const size_t width = obs_size(), size = action_size();
  critic_shards_[0].each_tile(shard, [&](size_t first, size_t rows, bool fresh) {
    float log_probs[kTileRows], goals[kTileRows];
    act(tiles, batch.next_obs + first * width, batch.next_noise + first * size, rows, log_probs);
    for (size_t c : {0, 1}) targets_[c].forward(tiles.critics[c], rows);
    const Rows joined = critics_[0].input(tiles.critics[0]);
    for (size_t k = 0, row = first; k < rows; ++k, ++row) {
      const float value = std::min(*targets_[0].output(tiles.critics[0])[k],
                                   *targets_[1].output(tiles.critics[1])[k]);
      goals[k] = batch.reward[row] + batch.discount[row] * (value - temperature_ * log_probs[k]);
      priorities[row] = 0;
      parts_.scaler.prepare(batch.obs + row * width, joined[k]);
      for (size_t d = 0; d < size; ++d) {
        joined[k][width + d] = (batch.action[row * size + d] - parts_.centre[d]) /
                               (parts_.radius[d] > 0 ? parts_.radius[d] : 1);
      }
    }
    for (size_t c : {0, 1}) {
      critics_[c].forward(tiles.critics[0], rows);
      for (size_t k = 0, row = first; k < rows; ++k, ++row) {
        const float error = *critics_[c].output(tiles.critics[0])[k] - goals[k];
        priorities[row] += std::abs(error) / 2;
        sums.squared_error += batch.weight[row] * error * error / 2;
        *critics_[c].output(tiles.slopes)[k] =
            batch.weight[row] * error / static_cast<float>(batch.rows);
      }
      critics_[c].backward(tiles.critics[0], tiles.slopes, rows, critic_shards_[c].gradients(shard),
                           fresh, false);
    }
  });
}

void SacSteps::actor_gradients(const Batch& batch, size_t shard, Sums& sums) const {
  const Tiles tiles(*this);
  const size_t width = obs_size(), size = action_size();
  const float per_row = 1 / static_cast<float>(batch.rows), bonus = temperature_ * per_row;
  std::vector<float> actions(kTileRows * size), pulls(kTileRows * size);
  actor_shards_.each_tile(shard, [&](size_t first, size_t rows, bool fresh) {
    float log_probs[kTileRows];
    const float* noise = batch.noise + first * size;
    act(tiles, batch.obs + first * width, noise, rows, log_probs);
    const Rows joined = critics_[0].input(tiles.critics[0]);
    copy_floats({actions.data(), size}, joined.data + width, joined.stride, rows, size);
    for (size_t c : {0, 1}) critics_[c].forward(tiles.critics[c], rows);

    // Only the lower critic has a gradient in each row, so each goes back through its own rows
    // alone.
    size_t own[2][kTileRows], counts[2] = {};
    for (size_t k = 0; k < rows; ++k) {
      const float values[] = {*critics_[0].output(tiles.critics[0])[k],
                              *critics_[1].output(tiles.critics[1])[k]};
      const size_t lower = values[1] < values[0];
      own[lower][counts[lower]++] = k;
      sums.value += values[lower];
      sums.log_prob += log_probs[k];
    }
    for (size_t c : {0, 1}) {
      if (counts[c] == 0) continue;
      critics_[c].keep_rows(tiles.critics[c], {own[c], counts[c]});
      for (size_t k = 0; k < counts[c]; ++k) *critics_[c].output(tiles.slopes)[k] = -per_row;
      critics_[c].backward(tiles.critics[c], tiles.slopes, counts[c], nullptr, false, true);
      for (size_t k = 0; k < counts[c]; ++k)
        std::copy_n(critics_[c].input(tiles.slopes)[k] + width, size, &pulls[own[c][k] * size]);
    }

    for (size_t k = 0; k < rows; ++k) {
      const float* log_stds = actor_.output(tiles.actor)[k] + size;
      float* slope = actor_.output(tiles.slopes)[k];
      for (size_t d = 0, at = k * size; d < size; ++d, ++at) {
        slope[d] = pulls[at] * (1 - actions[at] * actions[at]) + 2 * bonus * actions[at];
        const bool clamped = log_stds[d] < kLeastLogStd || log_stds[d] > kMostLogStd;
        slope[size + d] = clamped ? 0 : slope[d] * std::exp(log_stds[d]) * noise[at] - bonus;
      }
    }
    actor_.backward(tiles.actor, tiles.slopes, rows, actor_shards_.gradients(shard), fresh, false);
  });
}

void SacSteps::move_target(size_t index) const {
  const float tau = parts_.tau;
  const auto follow = [tau](float* __restrict lagging, const float* __restrict current,
                            size_t count) {
    for (size_t i = 0; i < count; ++i) lagging[i] += tau * (current[i] - lagging[i]);
  };
  for (size_t l = 0; l < parts_.targets[index].layers.size(); ++l) {
    const Net::Layer &target = parts_.targets[index].layers[l],
                     &critic = parts_.critics[index].layers[l];
    follow(target.weight, critic.weight, critic.inputs * critic.outputs);
    follow(target.bias, critic.bias, critic.outputs);
  }
}

SacSteps::Metrics SacSteps::step(const Batch& batch, float* priorities) {
  parts_.scaler.update(batch.obs, batch.rows);
  temperature_ = std::exp(*parts_.log_temperature);
  const size_t work = 8 * batch.rows * parts_.actor.parameters();
  for_each_job(5, work, [&](size_t job) {
    if (job == 2) return actor_.pack(parts_.actor, true);
    const size_t c = job / 3;
    job % 3 ? targets_[c].pack(parts_.targets[c], false)
            : critics_[c].pack(parts_.critics[c], true);
  });
  actor_shards_.begin(actor_, batch.rows);
  for (size_t c : {0, 1}) critic_shards_[c].begin(critics_[c], batch.rows);

  std::vector<Sums> sums(Shards::kMost);
  for_each_job(critic_shards_[0].count(), work,
               [&](size_t shard) { critic_gradients(batch, shard, priorities, sums[shard]); });
  for_each_job(2, work, [&](size_t c) { judging_.take(parts_.critics[c], critic_shards_[c]); });
  judging_.step();
  for_each_job(2, work, [&](size_t c) {
    critics_[c].pack(parts_.critics[c], true);
    move_target(c);
  });
  for_each_job(actor_shards_.count(), work,
               [&](size_t shard) { actor_gradients(batch, shard, sums[shard]); });

  Sums total;
  for (const Sums& part : sums)
    total.squared_error += part.squared_error, total.value += part.value,
        total.log_prob += part.log_prob;
  const auto mean = [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(batch.rows));
  };
  const float entropy = -mean(total.log_prob);
  acting_.take(parts_.actor, actor_shards_);
  *acting_.gradient_of({parts_.log_temperature, 1}) = entropy + static_cast<float>(action_size());
  acting_.step();
  return {mean(total.squared_error), -mean(total.value) - temperature_ * entropy, entropy,
          temperature_};
}

}  // namespace rlcore
