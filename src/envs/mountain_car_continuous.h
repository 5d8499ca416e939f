// The twin of Gymnasium's MountainCarContinuous-v0: the same valley, paying for the force used.
#pragma once

#include "envs/mountain_car.h"

namespace rlcore::RLCORE_ISA {

struct MountainCarContinuous : Valley {
  enum { kPower, kMaxSpeed, kGoalPosition, kGoalVelocity };

  static constexpr const char* kId = "MountainCarContinuous-v0";
  static constexpr int32_t kTimeLimit = 999;
  static constexpr int64_t kDiscreteActions = 0;
  static constexpr float kActionLow[] = {-1}, kActionHigh[] = {1};
  static constexpr Setting kParameters[] = {
      {"power", 0.0015}, {"max_speed", 0.07}, {"goal_position", 0.45}, {"goal_velocity", 0}};

  // This rounds wherever NumPy does: the Python env's state is float32 after its first step, and so
  // is the force unless it was clipped.
  static Outcome advance(Real* state, Real action, const Real* p) {
    const Mask first = as_float32(state[kPosition]) != state[kPosition];
    const auto stored = [&](Real x) { return first ? x : as_float32(x); };
    const Real force = clamp(action, splat(-1), splat(1));
    const Real slope = 0.0025 * sincos(stored(3 * state[kPosition])).cos;
    const Real narrow = as_float32(as_float32(force * as_float32(p[kPower])) - as_float32(slope));
    const Real gain = stored(force == action ? narrow : force * p[kPower] - slope);
    const Real velocity = clamp(state[kVelocity] + gain, -p[kMaxSpeed], p[kMaxSpeed]);
    move(state, stored(velocity), splat(-1.2f), splat(0.6f));
    state[kVelocity] = as_float32(state[kVelocity]);
    state[kPosition] = as_float32(state[kPosition]);

    const Mask arrived = (state[kPosition] >= as_float32(p[kGoalPosition])) &
                         (state[kVelocity] >= as_float32(p[kGoalVelocity]));
    return {(arrived ? splat(100) : splat(0)) - action * action * 0.1, arrived};
  }
};

}  // namespace rlcore::RLCORE_ISA
