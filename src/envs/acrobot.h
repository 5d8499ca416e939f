// The twin of Gymnasium's Acrobot-v1: swing two links above a line by driving the joint between.
#pragma once

#include "envs/lanes.h"

namespace rlcore::RLCORE_ISA {

struct Acrobot {
  enum { kAngle1, kAngle2, kSpin1, kSpin2, kStateSize };
  enum { kTimeStep, kLength1, kMass1, kMass2, kCentre1, kCentre2, kInertia, kMaxSpin1, kMaxSpin2 };

  static constexpr const char* kId = "Acrobot-v1";
  static constexpr int32_t kTimeLimit = 500;
  static constexpr int64_t kDiscreteActions = 3;
  static constexpr double kStepNanoseconds = 70;
  static constexpr double kGravity = 9.8;
  static constexpr float kObsLow[] = {-1, -1, -1, -1, -4 * kPi, -9 * kPi};
  static constexpr float kObsHigh[] = {1, 1, 1, 1, 4 * kPi, 9 * kPi};
  static constexpr Setting kResetOptions[] = {{"low", -0.1}, {"high", 0.1}};
  static constexpr Setting kParameters[] = {
      {"dt", 0.2},        {"LINK_LENGTH_1", 1},    {"LINK_MASS_1", 1},
      {"LINK_MASS_2", 1}, {"LINK_COM_POS_1", 0.5}, {"LINK_COM_POS_2", 0.5},
      {"LINK_MOI", 1},    {"MAX_VEL_1", 4 * kPi},  {"MAX_VEL_2", 9 * kPi}};

  static void start(double* state, Pcg64& rng, const double* options) {
    for (int v = 0; v < kStateSize; ++v)
      state[v] = static_cast<float>(rng.uniform(options[0], options[1]));
  }

  // The equations of motion in Sutton and Barto's book.
  static void derivative(const Real* state, Real torque, const Real* p, Real* rate) {
    const SinCos a1 = sincos(state[kAngle1]), a2 = sincos(state[kAngle2]);
    const Real spin1 = state[kSpin1], spin2 = state[kSpin2];
    const Real coupling = p[kMass2] * p[kLength1] * p[kCentre2];
    const Real outer = p[kMass2] * p[kCentre2] * p[kCentre2] + p[kInertia];
    const Real inner =
        p[kMass1] * p[kCentre1] * p[kCentre1] + p[kMass2] * p[kLength1] * p[kLength1] + p[kInertia];
    const Real whole = inner + outer + 2 * coupling * a2.cos;
    const Real shared = outer + coupling * a2.cos;

    const Real weight2 = p[kMass2] * p[kCentre2] * kGravity * (a1.sin * a2.cos + a1.cos * a2.sin);
    const Real weight1 = (p[kMass1] * p[kCentre1] + p[kMass2] * p[kLength1]) * kGravity * a1.sin;
    const Real load1 = weight1 + weight2 - coupling * a2.sin * spin2 * (spin2 + 2 * spin1);
    const Real load2 = weight2 + coupling * a2.sin * spin1 * spin1 - torque;
    const Real per_determinant = 1.0 / (whole * outer - shared * shared);

    rate[kAngle1] = spin1;
    rate[kAngle2] = spin2;
    rate[kSpin1] = (shared * load2 - outer * load1) * per_determinant;
    rate[kSpin2] = (shared * load1 - whole * load2) * per_determinant;
  }

  static Outcome advance(Real* state, Real action, const Real* p) {
    // One step of fourth-order Runge-Kutta.
    constexpr double kReach[] = {0, 0.5, 0.5, 1}, kWeight[] = {1, 2, 2, 1};
    Real rate[kStateSize] = {}, total[kStateSize] = {};
    for (int stage = 0; stage < 4; ++stage) {
      Real probe[kStateSize];
      for (int v = 0; v < kStateSize; ++v)
        probe[v] = state[v] + kReach[stage] * p[kTimeStep] * rate[v];
      derivative(probe, action - 1, p, rate);
      for (int v = 0; v < kStateSize; ++v) total[v] += kWeight[stage] * rate[v];
    }
    for (int v = 0; v < kStateSize; ++v) state[v] += p[kTimeStep] / 6 * total[v];

    state[kAngle1] = wrap_angle(state[kAngle1]);
    state[kAngle2] = wrap_angle(state[kAngle2]);
    state[kSpin1] = clamp(state[kSpin1], -p[kMaxSpin1], p[kMaxSpin1]);
    state[kSpin2] = clamp(state[kSpin2], -p[kMaxSpin2], p[kMaxSpin2]);

    const SinCos a1 = sincos(state[kAngle1]), a2 = sincos(state[kAngle2]);
    const Mask above = a1.sin * a2.sin - a1.cos * a2.cos - a1.cos > 1;
    return {above ? splat(0) : splat(-1), above};
  }

  static void observe(const Real* state, Real* obs) {
    for (int link = 0; link < 2; ++link) {
      const auto [sin, cos] = sincos(state[kAngle1 + link]);
      obs[2 * link] = cos;
      obs[2 * link + 1] = sin;
      obs[4 + link] = state[kSpin1 + link];
    }
  }
};

}  // namespace rlcore::RLCORE_ISA
