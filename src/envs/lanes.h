// Turns an env written for one vector of envs into the slice functions of an EnvType.
//
// An env is a struct with the constants that `describe` reads and three functions:
//   start(double* state, Pcg64&, const double* options)         draws one env's first state
//   advance(Real* state, Real action, const Real* parameters)   steps kLanes envs
//   observe(const Real* state, Real* obs)
#pragma once

#include <cstring>
#include <iterator>
#include <limits>

#include "base/simd.h"
#include "rlcore/interface.h"

namespace rlcore::RLCORE_ISA {

inline constexpr float kUnbounded = std::numeric_limits<float>::infinity();

struct Outcome {
  Real reward;
  Mask terminated;
};

template <class T>
[[gnu::always_inline]] inline Vector<T> load(const T* from, size_t lanes) {
  if (lanes == kLanes) return *reinterpret_cast<const typename VectorOf<T>::in_memory*>(from);
  Vector<T> values{};
  std::memcpy(&values, from, lanes * sizeof(T));
  return values;
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Vector<T> values, size_t lanes) {
  if (lanes == kLanes) {
    *reinterpret_cast<typename VectorOf<T>::in_memory*>(to) = values;
  } else {
    std::memcpy(to, &values, lanes * sizeof(T));
  }
}

// Every env takes this same path whichever lane it is in, so results do not depend on the slicing.
template <class Env>
[[gnu::always_inline]] inline void step_lanes(const Slice& slice, size_t first, size_t lanes,
                                              Real* parameters) {
  constexpr size_t kObsSize = std::size(Env::kObsLow);
  Real state[Env::kStateSize], obs[kObsSize], action;
  for (size_t v = 0; v < Env::kStateSize; ++v)
    state[v] = load(slice.state + v * slice.stride + first, lanes);
  if (!slice.same_parameters) {
    for (size_t p = 0; p < std::size(Env::kParameters); ++p) {
      parameters[p] = load(slice.parameters + p * slice.stride + first, lanes);
    }
  }
  if constexpr (Env::kDiscreteActions > 0) {
    action = to_real(load(static_cast<const int64_t*>(slice.action) + first, lanes));
  } else {
    action =
        __builtin_convertvector(load(static_cast<const float*>(slice.action) + first, lanes), Real);
  }

  const Outcome outcome = Env::advance(state, action, parameters);
  Env::observe(state, obs);

  for (size_t v = 0; v < Env::kStateSize; ++v) {
    store(slice.state + v * slice.stride + first, state[v], lanes);
  }
  store(slice.reward + first, outcome.reward, lanes);
  Vector<float> narrow[kObsSize];
  for (size_t k = 0; k < kObsSize; ++k) narrow[k] = __builtin_convertvector(obs[k], Vector<float>);
  for (size_t lane = 0; lane < lanes; ++lane) {
    for (size_t k = 0; k < kObsSize; ++k)
      static_cast<float*>(slice.obs)[(first + lane) * kObsSize + k] = narrow[k][lane];
    slice.terminated[first + lane] = outcome.terminated[lane] != 0;
  }
}

template <class Env>
[[gnu::flatten]] void step_slice(const Slice& borrowed) {
  // A copy, so that the compiler knows that the stores below leave it alone.
  const Slice slice = borrowed;
  Real parameters[std::size(Env::kParameters)];
  for (size_t p = 0; p < std::size(Env::kParameters); ++p)
    parameters[p] = splat(slice.parameters[p * slice.stride]);
  size_t first = 0;
  for (; first + kLanes <= slice.count; first += kLanes)
    step_lanes<Env>(slice, first, kLanes, parameters);
  if (first < slice.count) step_lanes<Env>(slice, first, slice.count % kLanes, parameters);
}

template <class Env>
[[gnu::flatten]] void reset_envs(const Slice& slice, const uint32_t* envs, size_t count,
                                 const double* options) {
  constexpr size_t kObsSize = std::size(Env::kObsLow);
  for (size_t n = 0; n < count; ++n) {
    const size_t env = envs[n];
    double start[Env::kStateSize];
    Env::start(start, slice.rng[env], options);
    Real state[Env::kStateSize], obs[kObsSize];
    for (size_t v = 0; v < Env::kStateSize; ++v) {
      slice.state[v * slice.stride + env] = start[v];
      state[v] = splat(start[v]);
    }
    Env::observe(state, obs);
    for (size_t k = 0; k < kObsSize; ++k)
      static_cast<float*>(slice.obs)[env * kObsSize + k] = static_cast<float>(obs[k][0]);
  }
}

template <class Env>
inline constexpr size_t kObsShape[] = {std::size(Env::kObsLow)};

template <class Env>
constexpr EnvType describe() {
  EnvType type{.id = Env::kId,
               .time_limit = Env::kTimeLimit,
               .state_size = Env::kStateSize,
               .obs_shape = kObsShape<Env>,
               .obs_low = Env::kObsLow,
               .obs_high = Env::kObsHigh,
               .discrete_actions = Env::kDiscreteActions,
               .parameters = Env::kParameters,
               .reset_options = Env::kResetOptions,
               .step_nanoseconds = Env::kStepNanoseconds,
               .step = step_slice<Env>,
               .reset = reset_envs<Env>};
  if constexpr (Env::kDiscreteActions == 0) {
    type.action_low = Env::kActionLow;
    type.action_high = Env::kActionHigh;
  }
  return type;
}

}  // namespace rlcore::RLCORE_ISA
