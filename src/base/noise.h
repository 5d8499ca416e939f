#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "base/random.h"

namespace rlcore {

// A stream of draws for each env, which no other env's draws or their order can affect. Different
// envs may draw from different threads.
struct Noise {
  // Must cover an env before it draws.
  void make_room(size_t envs) {
    if (envs > counters.size()) counters.resize(envs);
  }

  // In (0, 1), so that a logarithm of it is finite.
  double uniform(size_t env) { return open_unit(next(env)); }

  double normal(size_t env) {
    const uint64_t bits = next(env);
    return std::sqrt(-2 * std::log(open_unit(bits))) *
           std::cos(2 * std::numbers::pi * unit_interval(mix_bits(bits)));
  }

  // The first `uniforms` are uniform, still within (0, 1), and the rest are normal.
  void draw(size_t env, size_t uniforms, std::span<float> draws) {
    for (size_t k = 0; k < draws.size(); ++k) {
      draws[k] = k < uniforms ? std::min(static_cast<float>(uniform(env)), 0x1.fffffep-1f)
                              : static_cast<float>(normal(env));
    }
  }

  uint64_t seed;
  std::vector<uint64_t> counters;

 private:
  static double open_unit(uint64_t bits) {
    return (static_cast<double>(static_cast<int64_t>(bits >> 12)) + 0.5) * 0x1p-52;
  }
  uint64_t next(size_t env) { return random_bits(random_bits(seed, env), counters[env]++); }
};

}  // namespace rlcore
