#include "kernels/ppo_step.h"

#include <cmath>

#include "kernels/distributions.h"
#include "kernels/parallel.h"
#include "kernels/pass.h"

namespace rlcore {

float PpoSteps::surrogate(const Rollout& rollout, int64_t row, float log_prob, Sums& sums) const {
  const float log_ratio = log_prob - rollout.log_prob[row], ratio = std::exp(log_ratio);
  const float gain = ratio * rollout.advantage[row];
  const float clipped_gain =
      std::clamp(ratio, 1 - weights_.clip, 1 + weights_.clip) * rollout.advantage[row];
  sums.policy_loss -= std::min(gain, clipped_gain);
  sums.divergence += ratio - 1 - log_ratio;
  return gain > clipped_gain ? 0 : -gain * per_row_;
}

void PpoSteps::categorical_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output,
                                Rows slope, Sums& sums) const {
  const size_t actions = actor_.outputs();
  vector_ops().log_softmax(output.data, slope.data, rows.size(), actions, output.stride);
  for (size_t k = 0; k < rows.size(); ++k) {
    const float *log_probs = output[k], *probabilities = slope[k];
    float entropy = 0;
    for (size_t a = 0; a < actions; ++a) entropy -= probabilities[a] * log_probs[a];
    sums.entropy += entropy;
    const auto choice = static_cast<size_t>(rollout.choice[rows[k]]);
    const float pull = surrogate(rollout, rows[k], log_probs[choice], sums),
                bonus = weights_.entropy * per_row_;
    for (size_t a = 0; a < actions; ++a)
      slope[k][a] = probabilities[a] * (bonus * (log_probs[a] + entropy) - pull);
    slope[k][choice] += pull;
  }
}

void PpoSteps::gaussian_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output,
                             Rows slope, Sums& sums) const {
  const size_t size = actor_.outputs();
  sums.log_std_slope.resize(size);
  for (size_t k = 0; k < rows.size(); ++k) {
    float *distances = slope[k], squared = 0;
    for (size_t d = 0; d < size; ++d) {
      distances[d] = (rollout.draw[rows[k] * size + d] - output[k][d]) * inverse_std_[d];
      squared += distances[d] * distances[d];
    }
    const float pull = surrogate(rollout, rows[k], -0.5f * squared - log_scale_, sums);
    for (size_t d = 0; d < size; ++d) {
      sums.log_std_slope[d] += pull * (distances[d] * distances[d] - 1);
      slope[k][d] = pull * distances[d] * inverse_std_[d];
    }
    sums.entropy += log_scale_ + 0.5f * static_cast<float>(size);
  }
}

void PpoSteps::value_loss(const Rollout& rollout, std::span<const int64_t> rows, Rows output,
                          Rows slope, Sums& sums) const {
  for (size_t k = 0; k < rows.size(); ++k) {
    const float error = output[k][0] - rollout.target[rows[k]];
    sums.value_loss += error * error;
    slope[k][0] = 2 * weights_.value * per_row_ * error;
  }
}

PpoSteps::Metrics PpoSteps::step(const Rollout& rollout, std::span<const int64_t> rows) {
  per_row_ = 1 / static_cast<float>(rows.size());
  log_scale_ = 0;
  inverse_std_.clear();
  for (float log_std : log_std_) {
    log_scale_ += log_std + kHalfLogTau;
    inverse_std_.push_back(std::exp(-log_std));
  }
  const Net* nets[] = {&actor_, &critic_};
  const size_t parameters = actor_.parameters() + critic_.parameters(),
               work = 3 * rows.size() * parameters;
  // The same split each time leaves the actor in one core's cache and the critic in another's.
  for_each_job(2, work, [&](size_t net) {
    packed_[net].pack(*nets[net], true);
    shards_[net].begin(packed_[net], rows.size());
  });

  const size_t actor_jobs = shards_[0].count(), inputs = actor_.inputs();
  std::vector<Sums> sums(actor_jobs + shards_[1].count());
  for_each_job(sums.size(), work, [&](size_t job) {
    const bool is_critic = job >= actor_jobs;
    const size_t shard = job - is_critic * actor_jobs;
    const PackedNet& net = packed_[is_critic];
    float *tile = thread_scratch(2 * net.tile_floats()), *slopes = tile + net.tile_floats();
    const auto loss = is_critic       ? &PpoSteps::value_loss
                      : is_gaussian() ? &PpoSteps::gaussian_loss
                                      : &PpoSteps::categorical_loss;
    shards_[is_critic].each_tile(shard, [&](size_t first, size_t count, bool fresh) {
      const auto chosen = rows.subspan(first, count);
      for (size_t k = 0; k < count; ++k)
        copy_floats({net.input(tile)[k], 0}, rollout.features + chosen[k] * inputs, 0, 1, inputs);
      net.forward(tile, count);
      (this->*loss)(rollout, chosen, net.output(tile), net.output(slopes), sums[job]);
      net.backward(tile, slopes, count, shards_[is_critic].gradients(shard), fresh, false);
    });
  });

  for_each_job(2, work, [&](size_t net) { optimizer_.take(*nets[net], shards_[net]); });
  for (size_t d = 0; d < log_std_.size(); ++d) {
    double slope = -weights_.entropy;
    for (size_t job = 0; job < actor_jobs; ++job) slope += sums[job].log_std_slope[d];
    optimizer_.gradient_of(log_std_)[d] = static_cast<float>(slope);
  }
  optimizer_.step();

  Sums total;
  for (const Sums& part : sums) {
    total.policy_loss += part.policy_loss, total.value_loss += part.value_loss;
    total.entropy += part.entropy, total.divergence += part.divergence;
  }
  const auto mean = [&](double sum) { return static_cast<float>(sum) * per_row_; };
  return {mean(total.policy_loss), mean(total.value_loss), mean(total.entropy),
          mean(total.divergence)};
}

}  // namespace rlcore
