// The twin of Gymnasium's CartPole-v1: balance a pole by pushing its cart left or right.
#pragma once

#include "envs/lanes.h"

namespace rlcore::RLCORE_ISA {

struct CartPole {
  enum { kPosition, kVelocity, kAngle, kSpin, kStateSize };
  enum {
    kGravity,
    kPoleMass,
    kTotalMass,
    kLength,
    kPoleMoment,
    kForce,
    kTimeStep,
    kPositionLimit,
    kAngleLimit,
    kPenaltyOnly
  };

  static constexpr double kTwelveDegrees = 12 * 2 * kPi / 360;
  static constexpr const char* kId = "CartPole-v1";
  static constexpr int32_t kTimeLimit = 500;
  static constexpr int64_t kDiscreteActions = 2;
  static constexpr double kStepNanoseconds = 7;
  static constexpr float kObsLow[] = {-4.8, -kUnbounded, -2 * kTwelveDegrees, -kUnbounded};
  static constexpr float kObsHigh[] = {4.8, kUnbounded, 2 * kTwelveDegrees, kUnbounded};
  static constexpr Setting kResetOptions[] = {{"low", -0.05}, {"high", 0.05}};
  static constexpr Setting kParameters[] = {{"gravity", 9.8},
                                            {"masspole", 0.1},
                                            {"total_mass", 1.1},
                                            {"length", 0.5},
                                            {"polemass_length", 0.05},
                                            {"force_mag", 10},
                                            {"tau", 0.02},
                                            {"x_threshold", 2.4},
                                            {"theta_threshold_radians", kTwelveDegrees},
                                            {"_sutton_barto_reward", 0}};

  static void start(double* state, Pcg64& rng, const double* options) {
    for (int v = 0; v < kStateSize; ++v) state[v] = rng.uniform(options[0], options[1]);
  }

  static Outcome advance(Real* state, Real action, const Real* p) {
    const auto [sin, cos] = sincos_of_small(state[kAngle]);
    const Real per_mass = 1.0 / p[kTotalMass];
    const Real force = (action + action - 1) * p[kForce];
    const Real push = (force + p[kPoleMoment] * state[kSpin] * state[kSpin] * sin) * per_mass;
    const Real inertia = p[kLength] * (4.0 / 3 - p[kPoleMass] * per_mass * cos * cos);
    const Real angular_acceleration = (p[kGravity] * sin - cos * push) / inertia;
    const Real acceleration = push - p[kPoleMoment] * per_mass * cos * angular_acceleration;

    state[kPosition] += p[kTimeStep] * state[kVelocity];
    state[kVelocity] += p[kTimeStep] * acceleration;
    state[kAngle] += p[kTimeStep] * state[kSpin];
    state[kSpin] += p[kTimeStep] * angular_acceleration;

    const Mask fell =
        (abs(state[kPosition]) > p[kPositionLimit]) | (abs(state[kAngle]) > p[kAngleLimit]);
    const Real penalty = fell ? splat(-1) : splat(0);
    return {p[kPenaltyOnly] != 0 ? penalty : splat(1), fell};
  }

  static void observe(const Real* state, Real* obs) {
    for (int v = 0; v < kStateSize; ++v) obs[v] = state[v];
  }
};

}  // namespace rlcore::RLCORE_ISA
