// An env that is nothing but a table of transitions, as FrozenLake, Taxi and CliffWalking are.
#pragma once

#include "rlcore/interface.h"

namespace rlcore::tabular {

// rlcore/envs/twins/tabular.py builds the tables, and has the same layouts.
enum { kOutcomes, kStarts, kMasks, kDetours, kTables };

// Shaped [states, actions, outcomes].
struct Outcome {
  double cumulative, probability, reward;
  int32_t next;
  bool terminated, may_detour;
};

// The states that an episode can start in, by their cumulative probability.
struct Start {
  double cumulative;
  int64_t state;
};

// kMasks is int8 [states, flags], and kDetours is int32 [states, choices]. An episode is given one
// detour with the chance in the env's parameter, or never if that is negative: at the first outcome
// that `may_detour`, one of the next state's detours is chosen in its place.
struct Object {
  int32_t state, last_action, last_move;
  // NumPy draws 32 bits by halves, and keeps the second for the next draw.
  uint32_t spare_bits;
  bool has_spare, has_detour;
};

// An observation is one int64. The info is the outcome's probability, and then the state's flags,
// padded to whole doubles.
void step(const Slice& slice);
void reset(const Slice& slice, const uint32_t* envs, size_t count, const double* options);

}  // namespace rlcore::tabular
