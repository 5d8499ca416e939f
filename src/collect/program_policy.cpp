#include "collect/program_policy.h"

#include <algorithm>

#include "compute/parallel.h"

namespace rlcore {
namespace {

void copy_column(const Column& to, const Column& from, Ids ids) {
  copy_rows({&to, 1}, {&from, 1}, ids);
}

}  // namespace

ProgramPolicy::ProgramPolicy(const Program& program, Wiring wiring, size_t envs)
    : program_(program),
      region_(program.phase(program.phases() - 1).regions.at(0)),
      wiring_(std::move(wiring)),
      tile_(region_.tiles() > 1 ? static_cast<size_t>(region_.tile) : envs) {
  if (wiring_.noise) wiring_.noise->make_room(envs);
  program.run(wiring_.slots, 0, program.phases() - 1);
}

void ProgramPolicy::read_from(const Results& latest) {
  for (const auto& [slot, column] : wiring_.seen) wiring_.slots[slot] = latest.seen()[column].data;
}

void ProgramPolicy::act(Ids ids, const Results& latest, Columns actions, Columns extras) {
  read_from(latest);
  if (region_.tiles() == 1) return act_on_tile(ids, latest, actions, extras);
  if (!std::ranges::is_sorted(ids)) {
    sorted_.assign(ids.begin(), ids.end());
    std::ranges::sort(sorted_);
    ids = sorted_;
  }
  by_tile_.clear();
  for (auto first = ids.begin(); first != ids.end(); first = by_tile_.back().end()) {
    const auto limit = static_cast<int64_t>((*first / tile_ + 1) * tile_);
    by_tile_.emplace_back(first, std::lower_bound(first, ids.end(), limit));
  }
  Released released(ids.size() > 64);
  for_each_job(by_tile_.size(), work_per_step() * by_tile_.size() / region_.tiles(),
               [&](size_t job) { act_on_tile(by_tile_[job], latest, actions, extras); });
}

void ProgramPolicy::act_on_tile(Ids envs, const Results& latest, Columns actions,
                                Columns extras) const {
  const Wiring& w = wiring_;
  for (int64_t env : envs) {
    if (w.noise) {
      w.noise->draw(
          env, w.uniform_draws,
          {reinterpret_cast<float*>(w.draws.row(env)), w.draws.row_bytes / sizeof(float)});
    }
    if (w.memory && latest.first()[env])
      copy_bytes(w.memory->state.row(env), w.memory->initial.row(env), w.memory->state.row_bytes);
  }
  // The tile's other envs are acted on too, with what they last saw, and their results dropped.
  program_.run_tile(region_, w.slots, envs[0] / static_cast<int64_t>(tile_));
  for (size_t leaf = 0; leaf < w.action.size(); ++leaf) {
    const Column& action = w.action[leaf];
    for_each_run(envs, [&](size_t, size_t first, size_t count) {
      if (w.accepts(leaf, action.row(first), count)) return;
      while (w.accepts(leaf, action.row(first), 1)) ++first;
      throw BadAction{static_cast<int64_t>(first)};
    });
    copy_column(actions[leaf], action, envs);
  }
  for (const auto& [extra, column] : w.stored) copy_column(extras[extra], column, envs);
  for (const auto& [extra, seen] : w.stored_seen)
    copy_column(extras[extra], latest.seen()[seen], envs);
  if (w.memory) copy_column(w.memory->state, w.memory->next, envs);
}

}  // namespace rlcore
