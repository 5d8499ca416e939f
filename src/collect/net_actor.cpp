#include "collect/net_actor.h"

#include <string>

#include "kernels/distributions.h"
#include "kernels/parallel.h"
#include "kernels/shards.h"

namespace rlcore {
namespace {

using Head = PolicyDescription::Head;

size_t action_bytes(const PolicyDescription& policy) {
  return policy.is_discrete() ? sizeof(int64_t) : policy.actions * sizeof(float);
}

std::vector<size_t> recorded_rows(const PolicyDescription& policy, bool exploring) {
  if (!exploring || (policy.head != Head::kCategorical && policy.head != Head::kGaussian))
    return {};
  return {action_bytes(policy), sizeof(float)};
}

}  // namespace

NetActor::NetActor(const PolicyDescription& policy, const PoolShape& shape, Exploring exploring)
    : policy_(policy),
      exploring_(exploring),
      recorded_(recorded_rows(policy, exploring.noise), shape.envs) {
  const size_t obs_bytes = policy.net.inputs() * policy.obs_item_bytes;
  if (shape.obs != std::vector{obs_bytes} || shape.action != std::vector{action_bytes(policy)}) {
    throw std::invalid_argument("the policy's spaces do not match the pool's");
  }
  if (exploring.noise) exploring.noise->make_room(shape.envs);
  net_.pack(policy.net, false);
}

int64_t NetActor::choose(const float* output, const float* probabilities, size_t env, bool first) {
  const size_t count = policy_.actions;
  Noise* noise = exploring_.noise;
  if (!noise) return static_cast<int64_t>(argmax(output, count));
  if (policy_.head == Head::kCategorical) {
    const double chance = noise->uniform(env);
    int64_t draw = 0;
    float below = 0;
    for (size_t a = 0; a + 1 < count; ++a) draw += (below += probabilities[a]) <= chance;
    recorded()[0].as<int64_t>()[env] = draw;
    recorded()[1].as<float>()[env] = output[draw];
    return draw;
  }
  const auto [_, epsilon, hold, held] = exploring_;
  const double chance = noise->uniform(env), choice = noise->uniform(env),
               release = noise->uniform(env);
  int64_t random = chance < epsilon / (epsilon + hold * (1 - epsilon))
                       ? static_cast<int64_t>(choice * static_cast<double>(count))
                       : -1;
  if (held) {
    if (!first && static_cast<uint64_t>(held[env]) < count) random = held[env];
    held[env] = release < 1 / hold ? -1 : random;
  }
  return random < 0 ? static_cast<int64_t>(argmax(output, count)) : random;
}

void NetActor::move(const float* output, size_t env, float* action) {
  const size_t size = policy_.actions;
  const bool squashed = policy_.head == Head::kSquashed, records = !recorded().empty();
  float log_prob = 0;
  for (size_t d = 0; d < size; ++d) {
    float draw = output[d];
    if (exploring_.noise) {
      const auto noise = static_cast<float>(exploring_.noise->normal(env));
      const float log_std =
          squashed ? std::clamp(output[size + d], kLeastLogStd, kMostLogStd) : policy_.log_std[d];
      draw += std::exp(log_std) * noise;
      log_prob -= 0.5f * noise * noise + log_std + kHalfLogTau;
    }
    if (records) recorded()[0].as<float>()[env * size + d] = draw;
    action[d] =
        std::clamp(policy_.centre[d] + (squashed ? std::tanh(draw) : draw) * policy_.radius[d],
                   policy_.low[d], policy_.high[d]);
    if (!std::isfinite(action[d])) {
      throw std::invalid_argument("env " + std::to_string(env) + ": action is " +
                                  std::to_string(action[d]) + ", expected a finite number");
    }
  }
  if (records) recorded()[1].as<float>()[env] = log_prob;
}

void NetActor::act(Ids ids, const Results& latest, Columns actions, Columns) {
  Released released(ids.size() > kTileRows);
  for_each_job(tile_count(ids.size()), ids.size() * multiply_adds_per_env(), [&](size_t job) {
    act_on_tile(ids.subspan(job * kTileRows, std::min(kTileRows, ids.size() - job * kTileRows)),
                latest, actions);
  });
}

void NetActor::act_on_tile(Ids envs, const Results& latest, Columns actions) {
  float* tile = thread_scratch(2 * net_.tile_floats());
  for (size_t k = 0; k < envs.size(); ++k) {
    const std::byte* obs = latest.obs()[0].row(envs[k]);
    if (policy_.obs_item_bytes == 1) {
      policy_.scaler.prepare(reinterpret_cast<const uint8_t*>(obs), net_.input(tile)[k]);
    } else if (policy_.obs_item_bytes == sizeof(double)) {
      policy_.scaler.prepare(reinterpret_cast<const double*>(obs), net_.input(tile)[k]);
    } else {
      policy_.scaler.prepare(reinterpret_cast<const float*>(obs), net_.input(tile)[k]);
    }
  }
  net_.forward(tile, envs.size());
  const Rows outputs = net_.output(tile), probabilities = net_.output(tile + net_.tile_floats());
  if (policy_.head == Head::kCategorical && exploring_.noise) {
    vector_ops().log_softmax(outputs.data, probabilities.data, envs.size(), policy_.actions,
                             outputs.stride);
  }
  for (size_t k = 0; k < envs.size(); ++k) {
    const auto env = static_cast<size_t>(envs[k]);

    if (policy_.is_discrete()) {
      actions[0].as<int64_t>()[env] =
          policy_.start + choose(outputs[k], probabilities[k], env, latest.first()[env]);
    } else {
      move(outputs[k], env, reinterpret_cast<float*>(actions[0].row(env)));
    }
  }
}

}  // namespace rlcore
