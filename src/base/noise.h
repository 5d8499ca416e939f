#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "base/random.h"

namespace rlcore {

// A stream of draws for each env, which no other env's draws or their order can affect. Different
// envs may draw from different threads.
struct Noise {
  // Which of a step's draws are repeated, and for how long. Steps come in blocks of `longest`, and
  // each block repeats its draws for one power of two from `shortest` up. So every time scale gets
  // the same share of the steps, as in pink noise, and a draw keeps its distribution.
  struct Hold {
    std::vector<uint8_t> columns;
    uint64_t shortest = 1, longest = 1;
  };

  // Must cover an env before it draws.
  void make_room(size_t envs) {
    if (envs > counters.size()) counters.resize(envs);
  }

  // In (0, 1), so that a logarithm of it is finite.
  double uniform(size_t env) { return open_unit(next(env)); }

  double normal(size_t env) { return normal_from(next(env)); }

  // One step's draws. The first `uniforms` are uniform, still within (0, 1), and the rest normal.
  void draw(size_t env, size_t uniforms, std::span<float> draws) {
    const uint64_t stream = random_bits(seed, env), first = counters[env];
    counters[env] += draws.size();
    const bool holds = hold.longest > 1 && !draws.empty() && hold.columns.size() == draws.size();
    const uint64_t run = holds ? run_at(stream, first / draws.size()) : 0;
    for (size_t k = 0; k < draws.size(); ++k) {
      const uint64_t bits =
          holds && hold.columns[k] ? random_bits(run, k) : random_bits(stream, first + k);
      draws[k] = k < uniforms ? std::min(static_cast<float>(open_unit(bits)), 0x1.fffffep-1f)
                              : static_cast<float>(normal_from(bits));
    }
  }

  uint64_t seed;
  std::vector<uint64_t> counters;
  Hold hold;

 private:
  static double open_unit(uint64_t bits) {
    return (static_cast<double>(static_cast<int64_t>(bits >> 12)) + 0.5) * 0x1p-52;
  }
  static double normal_from(uint64_t bits) {
    return std::sqrt(-2 * std::log(open_unit(bits))) *
           std::cos(2 * std::numbers::pi * unit_interval(mix_bits(bits)));
  }
  uint64_t next(size_t env) { return random_bits(random_bits(seed, env), counters[env]++); }

  // The key of the run of equal draws that this step is in. It needs no state but the step.
  uint64_t run_at(uint64_t stream, uint64_t step) const {
    // Offset, so that the envs do not all change their draws together.
    const uint64_t time = step + below(stream, hold.longest);
    const uint64_t block = random_bits(~stream, time / hold.longest);
    const uint64_t least = std::bit_width(hold.shortest - 1);
    const uint64_t octave = least + below(block, std::bit_width(hold.longest - 1) + 1 - least);
    return random_bits(block, (time % hold.longest) >> octave);
  }
};

}  // namespace rlcore
