#pragma once

#include "envs/builtin.h"
#include "pool/native_pool.h"

inline rlcore::RecordLayout one_array(size_t bytes) {
  return {bytes, {{"", 0, bytes, {'u', 1}, {'u', 1}}}};
}

// What Python makes of a built-in env's type.
inline rlcore::NativeEnv native_env(const rlcore::EnvType& type) {
  rlcore::NativeEnv env{
      .step = type.step,
      .reset = type.reset,
      .state_size = type.state_size,
      .step_nanoseconds = type.step_nanoseconds,
      .obs = one_array(type.obs_shape[0] * sizeof(float)),
      .action = one_array(type.discrete_actions ? sizeof(int64_t) : sizeof(float))};
  for (const auto& parameter : type.parameters) env.parameters.push_back(parameter.value);
  for (const auto& option : type.reset_options) env.reset_options.push_back(option.value);
  return env;
}
