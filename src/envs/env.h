// What a native env gives the pool: a description, and functions over a slice of envs. The pool
// adds threads, the time limit, and the reset within the step that ends an episode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/random.h"

namespace rlcore {

// A named number with its default.
struct Setting {
  const char* name;
  double value;
};

// Consecutive envs. Variable v of the slice's env i is state[v * stride + i], and its parameter p
// is parameters[p * stride + i]. The other arrays have one row per env.
struct Slice {
  size_t count;
  size_t stride;
  double* state;
  const double* parameters;
  bool same_parameters;  // every env has the first one's
  Pcg64* rng;
  const void* action;  // int64 if discrete, float32 if not; already checked against the space
  float* obs;
  double* reward;
  bool* terminated;
};

struct EnvType {
  const char* id;
  int32_t time_limit;
  size_t state_size;
  std::span<const float> obs_low, obs_high;
  int64_t discrete_actions;  // 0 for a single float in [-action_bound, action_bound]
  float action_bound;
  std::span<const Setting> parameters;  // each env has its own values
  std::span<const Setting> reset_options;
  double step_nanoseconds;  // a rough cost per env, which decides when threads pay

  // Advances every env, and writes obs, reward and terminated.
  void (*step)(const Slice& slice);
  // Starts an episode in each env listed, and writes its obs.
  void (*reset)(const Slice& slice, const uint32_t* envs, size_t count, const double* options);
};

// The built-in envs, as compiled for the active instruction set.
std::span<const EnvType> builtin_envs();

}  // namespace rlcore
