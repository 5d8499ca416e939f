// The twin of Gymnasium's MountainCar-v0: rock an underpowered car out of a valley.
#pragma once

#include "envs/lanes.h"

namespace rlcore::RLCORE_ISA {

// What the discrete and the continuous car share.
struct Valley {
  enum { kPosition, kVelocity, kStateSize };

  static constexpr double kStepNanoseconds = 6;
  static constexpr float kObsLow[] = {-1.2, -0.07};
  static constexpr float kObsHigh[] = {0.6, 0.07};
  static constexpr Setting kResetOptions[] = {{"low", -0.6}, {"high", -0.4}};

  static void start(double* state, Pcg64& rng, const double* options) {
    state[kPosition] = rng.uniform(options[0], options[1]);
    state[kVelocity] = 0;
  }

  // Moves at `velocity` between the walls; the left one stops the car dead.
  static void move(Real* state, Real velocity, Real left, Real right) {
    state[kPosition] = clamp(state[kPosition] + velocity, left, right);
    state[kVelocity] = ((state[kPosition] == left) & (velocity < 0)) ? splat(0) : velocity;
  }

  static void observe(const Real* state, Real* obs) {
    for (int v = 0; v < kStateSize; ++v) obs[v] = state[v];
  }
};

struct MountainCar : Valley {
  enum { kForce, kGravity, kMaxSpeed, kGoalPosition, kGoalVelocity };

  static constexpr const char* kId = "MountainCar-v0";
  static constexpr int32_t kTimeLimit = 200;
  static constexpr int64_t kDiscreteActions = 3;
  static constexpr Setting kParameters[] = {{"force", 0.001},
                                            {"gravity", 0.0025},
                                            {"max_speed", 0.07},
                                            {"goal_position", 0.5},
                                            {"goal_velocity", 0}};

  static Outcome advance(Real* state, Real action, const Real* p) {
    const Real gain = (action - 1) * p[kForce] - sincos(3 * state[kPosition]).cos * p[kGravity];
    move(state, clamp(state[kVelocity] + gain, -p[kMaxSpeed], p[kMaxSpeed]), splat(-1.2),
         splat(0.6));
    return {splat(-1),
            (state[kPosition] >= p[kGoalPosition]) & (state[kVelocity] >= p[kGoalVelocity])};
  }
};

}  // namespace rlcore::RLCORE_ISA
