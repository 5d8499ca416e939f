#include "base/random.h"
#include "check.h"
#include "collect/net_actor.h"
#include "envs/builtin.h"
#include "kernels/dqn_step.h"
#include "kernels/parallel.h"
#include "kernels/pass.h"
#include "kernels/ppo_step.h"
#include "kernels/sac_step.h"
#include "pool/native_pool.h"

using namespace rlcore;

namespace {

// Every array has exactly the size needed, so that the sanitizer sees any overrun.
std::vector<float> numbers(size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(unit_interval(random_bits(count, i)) - 0.5) / 2;
  return values;
}

struct OwnedNet {
  explicit OwnedNet(std::vector<size_t> sizes) {
    for (size_t l = 1; l < sizes.size(); ++l) {
      float* weight = arrays.emplace_back(numbers(sizes[l - 1] * sizes[l])).data();
      net.layers.push_back(
          {weight, arrays.emplace_back(numbers(sizes[l])).data(), sizes[l - 1], sizes[l]});
    }
  }

  std::vector<std::vector<float>> arrays;
  Net net{{}, Activation::kTanh};
};

struct OwnedOptimizer {
  explicit OwnedOptimizer(std::vector<OwnedNet*> nets) {
    std::vector<std::span<float>> parameters;
    size_t count = 0;
    for (OwnedNet* owned : nets) {
      for (auto& array : owned->arrays) count += parameters.emplace_back(array).size();
    }
    first.resize(count), second.resize(count);
    optimizer.emplace(
        Optimizer::State{parameters, first.data(), second.data(), &rate, &steps, 0.5, 1e-5});
  }

  std::vector<float> first, second;
  float rate = 0.01f;
  double steps = 0;
  std::optional<Optimizer> optimizer;
};

template <class Compute>
void check_alike_on_any_threads(Compute compute) {
  set_kernel_threads(1);
  const auto expected = compute();
  set_kernel_threads(3);
  CHECK(compute() == expected);
}

}  // namespace

TEST(passes_of_odd_shapes_stay_in_bounds) {
  for (const std::vector<size_t>& sizes :
       {std::vector<size_t>{1, 1}, {3, 17, 5}, {130, 128, 9, 1}}) {
    for (size_t rows : {1, 65, 333}) {
      check_alike_on_any_threads([&] {
        const OwnedNet owned(sizes);
        const Net nets[] = {owned.net, owned.net};
        auto output = numbers(2 * rows * sizes.back()), input = numbers(rows * sizes[0]),
             gradients = numbers(2 * owned.net.parameters());
        Pass pass;
        pass.forward(nets, input.data(), rows, output.data(), true);
        pass.backward(output.data(), input.data(), gradients.data());
        return std::tuple(output, input, gradients);
      });
    }
  }
}

TEST(fused_updates_stay_in_bounds) {
  constexpr size_t kRows = 333;
  const auto features = numbers(kRows * 5), column = numbers(kRows);
  std::vector<int64_t> rows(kRows), choices(kRows, 2);
  std::iota(rows.begin(), rows.end(), 0);
  check_alike_on_any_threads([&] {
    OwnedNet actor({5, 70, 3}), critic({5, 70, 1}), online({5, 70, 4}), target({5, 70, 4});
    OwnedOptimizer both({&actor, &critic}), one({&online});
    PpoSteps ppo(actor.net, critic.net, {}, *both.optimizer, {0.2f, 0.5f, 0.1f});
    DqnSteps dqn(online.net, target.net, {5}, *one.optimizer, {0, 3}, true);
    OwnedNet squashed({4, 70, 2}), q1({5, 70, 1}), q2({5, 70, 1}), lagging1({5, 70, 1}),
        lagging2({5, 70, 1});
    float* log_temperature = squashed.arrays.emplace_back(1).data();
    OwnedOptimizer acting({&squashed}), judging({&q1, &q2});
    for (float& weight : q2.arrays[0]) weight = -weight;
    const std::span<const float> unit(column.data(), 1);
    SacSteps sac({squashed.net,
                  {q1.net, q2.net},
                  {lagging1.net, lagging2.net},
                  {4},
                  unit,
                  unit,
                  log_temperature,
                  0.1f},
                 *acting.optimizer, *judging.optimizer);
    std::vector<float> priorities(kRows);
    for (int step = 0; step < 5; ++step) {
      ppo.step(
          {features.data(), choices.data(), nullptr, column.data(), column.data(), column.data()},
          rows);
      dqn.step({kRows, features.data(), features.data(), choices.data(), column.data(),
                column.data(), column.data()},
               priorities.data());
      const float* each = column.data();
      sac.step({kRows, features.data(), features.data(), each, each, each, each, each, each},
               priorities.data());
    }
    return std::tuple(actor.arrays, critic.arrays, online.arrays, squashed.arrays, priorities);
  });
}

TEST(threads_that_run_their_own_envs_share_nothing) {
  check_alike_on_any_threads([] {
    constexpr size_t kEnvs = 200;
    const EnvType& acrobot = builtin_envs()[0];
    NativePool pool(acrobot, std::vector<int32_t>(kEnvs, 7), 1);
    pool.reset(pool.all(), std::vector{-0.1, 0.1});
    pool.finish_reset(pool.all());
    Collector collector(pool, nullptr, {}, {}, false);
    collector.adopt(pool.all());

    const OwnedNet owned({6, 33, 3});
    const PolicyDescription policy{
        owned.net, {6}, sizeof(float), PolicyDescription::Head::kCategorical, 3};
    Noise noise{0, {}};
    NetActor actor(policy, pool.shape(), {&noise});
    Tape tape(pool.shape(), actor.recorded(), 0);
    CHECK(collector.run(actor, {.steps_per_env = 200, .episodes = std::vector(kEnvs, kUnlimited)},
                        &tape) == 200 * kEnvs);
    return std::vector(tape.next_obs()[0].data, tape.next_obs()[0].row(tape.rows()));
  });
}
