#include "envs/tabular.h"

#include <algorithm>

#include "base/table.h"

namespace rlcore::tabular {
namespace {

constexpr int64_t kMoves = 4;

// As Generator.integers(count): Lemire's method, on 32 bits.
uint32_t choose(uint32_t count, Object& env, Pcg64& rng) {
  while (true) {
    const uint64_t bits = env.has_spare ? env.spare_bits : rng.bits();
    env.spare_bits = static_cast<uint32_t>(bits >> 32);
    env.has_spare = !env.has_spare;
    const uint64_t product = (bits & UINT32_MAX) * count;
    if (static_cast<uint32_t>(product) >= -count % count) return product >> 32;
  }
}

void show(const Slice& slice, size_t index, int32_t state, double probability) {
  static_cast<int64_t*>(slice.obs)[index] = state;
  if (!slice.info) return;
  const TableView& masks = slice.tables[index * kTables + kMasks];
  const size_t flags = masks.shape[1];
  double* info = static_cast<double*>(slice.info) + index * (1 + (flags + 7) / 8);
  info[0] = probability;
  std::copy_n(static_cast<const int8_t*>(masks.data) + state * flags, flags,
              reinterpret_cast<int8_t*>(info + 1));
}

}  // namespace

void step(const Slice& slice) {
  for (size_t index = 0; index < slice.count; ++index) {
    Object& env = static_cast<Object*>(slice.objects)[index];
    const TableView* tables = slice.tables + index * kTables;
    const int64_t action = static_cast<const int64_t*>(slice.action)[index];
    const size_t* shape = tables[kOutcomes].shape;
    const auto* outcomes = static_cast<const Outcome*>(tables[kOutcomes].data) +
                           (env.state * shape[1] + action) * shape[2];
    // The first whose cumulative probability is above the draw, or else the first of all.
    const double draw = slice.rng[index].uniform(0, 1);
    size_t chosen = 0;
    for (size_t k = shape[2]; k-- > 0;) chosen = outcomes[k].cumulative > draw ? k : chosen;
    const Outcome& outcome = outcomes[chosen];

    env.state = outcome.next;
    env.last_action = static_cast<int32_t>(action);
    env.last_move = action < kMoves ? env.last_action : env.last_move;
    if (env.has_detour && outcome.may_detour) {
      const size_t choices = tables[kDetours].shape[1];
      const auto* detours = static_cast<const int32_t*>(tables[kDetours].data);
      env.state = detours[env.state * choices + choose(choices, env, slice.rng[index])];
      env.has_detour = false;
    }
    slice.reward[index] = outcome.reward;
    slice.terminated[index] = outcome.terminated;
    show(slice, index, env.state, outcome.probability);
  }
}

void reset(const Slice& slice, const uint32_t* envs, size_t count, const double*) {
  for (size_t index : std::span(envs, count)) {
    Object& env = static_cast<Object*>(slice.objects)[index];
    const TableView& table = slice.tables[index * kTables + kStarts];
    const std::span starts(static_cast<const Start*>(table.data), table.shape[0]);
    const auto start =
        std::ranges::upper_bound(starts, slice.rng[index].uniform(0, 1), {}, &Start::cumulative);
    const double chance = slice.parameters[slice.same_parameters ? 0 : index];
    env.state = start == starts.end() ? 0 : static_cast<int32_t>(start->state);
    env.last_action = -1;
    env.last_move = 0;
    env.has_detour = chance >= 0 && slice.rng[index].uniform(0, 1) < chance;
    show(slice, index, env.state, 1);
  }
}

}  // namespace rlcore::tabular
