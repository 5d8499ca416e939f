#include "collect/program_policy.h"

#include <algorithm>

#include "compute/parallel.h"

namespace rlcore {

ProgramPolicy::ProgramPolicy(const Program& program, Wiring wiring, size_t envs)
    : WiredPolicy(std::move(wiring), envs),
      program_(program),
      region_(program.phase(program.phases() - 1).regions.at(0)),
      tile_(region_.tiles() > 1 ? static_cast<size_t>(region_.tile) : envs) {
  program.run(wiring_.slots, 0, program.phases() - 1);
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

void ProgramPolicy::run(const Stretch& stretch) {
  read_from(stretch.latest);
  const size_t envs = stretch.envs.size(), work = work_per_step() + stretch.env_work;
  for_each_job((envs + tile_ - 1) / tile_, stretch.steps * work, [&](size_t job) {
    const Ids ids = stretch.envs.subspan(job * tile_, std::min(tile_, envs - job * tile_));
    for (size_t step = 0; step < stretch.steps; ++step) {
      act_on_tile(ids, stretch.latest, stretch.actions, {});
      stretch.step(step, ids);
    }
  });
}

void ProgramPolicy::act_on_tile(Ids envs, const Results& latest, Columns actions,
                                Columns extras) const {
  draw_and_clear(envs, latest);
  // The tile's other envs are acted on too, with what they last saw, and their results dropped.
  program_.run_tile(region_, wiring_.slots, envs[0] / static_cast<int64_t>(tile_));
  deliver(envs, latest, actions, extras);
}

}  // namespace rlcore
