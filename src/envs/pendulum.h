// The twin of Gymnasium's Pendulum-v1: swing a rod upright with a limited torque.
#pragma once

#include "envs/lanes.h"

namespace rlcore::RLCORE_ISA {

struct Pendulum {
  enum { kAngle, kSpin, kStateSize };
  enum { kGravity, kMass, kLength, kTimeStep, kMaxSpin, kMaxTorque };

  static constexpr const char* kId = "Pendulum-v1";
  static constexpr int32_t kTimeLimit = 200;
  static constexpr int64_t kDiscreteActions = 0;
  static constexpr float kActionLow[] = {-2}, kActionHigh[] = {2};
  static constexpr double kStepNanoseconds = 12;
  static constexpr float kObsLow[] = {-1, -1, -8};
  static constexpr float kObsHigh[] = {1, 1, 8};
  static constexpr Setting kResetOptions[] = {{"x_init", kPi}, {"y_init", 1}};
  static constexpr Setting kParameters[] = {{"g", 10},    {"m", 1},         {"l", 1},
                                            {"dt", 0.05}, {"max_speed", 8}, {"max_torque", 2}};

  static void start(double* state, Pcg64& rng, const double* options) {
    for (int v = 0; v < kStateSize; ++v) state[v] = rng.uniform(-options[v], options[v]);
  }

  static Outcome advance(Real* state, Real action, const Real* p) {
    // NumPy keeps products with the float32 action in float32.
    const Real torque = as_float32(clamp(action, -p[kMaxTorque], p[kMaxTorque]));
    const Real drive = as_float32(as_float32(3.0 / (p[kMass] * p[kLength] * p[kLength])) * torque);
    const Real effort = as_float32(double{0.001f} * as_float32(torque * torque));

    const Real lean = wrap_angle(state[kAngle]);
    const Real cost = lean * lean + 0.1 * state[kSpin] * state[kSpin] + effort;
    const Real fall = 1.5 * p[kGravity] / p[kLength] * sincos(state[kAngle]).sin;
    state[kSpin] = clamp(state[kSpin] + (fall + drive) * p[kTimeStep], -p[kMaxSpin], p[kMaxSpin]);
    state[kAngle] += state[kSpin] * p[kTimeStep];
    return {-cost, Mask{}};
  }

  static void observe(const Real* state, Real* obs) {
    const auto [sin, cos] = sincos(state[kAngle]);
    obs[0] = cos;
    obs[1] = sin;
    obs[2] = state[kSpin];
  }
};

}  // namespace rlcore::RLCORE_ISA
