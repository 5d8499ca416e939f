#include "collect/wired_policy.h"

namespace rlcore {
namespace {

void copy_column(const Column& to, const Column& from, Ids ids) {
  copy_rows({&to, 1}, {&from, 1}, ids);
}

}  // namespace

WiredPolicy::WiredPolicy(Wiring wiring, size_t envs) : wiring_(std::move(wiring)) {
  if (wiring_.noise) wiring_.noise->make_room(envs);
}

void WiredPolicy::read_from(const Results& latest) {
  for (const auto& [slot, column] : wiring_.seen) wiring_.slots[slot] = latest.seen()[column].data;
}

void WiredPolicy::draw_and_clear(Ids envs, const Results& latest) const {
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
}

void WiredPolicy::deliver(Ids envs, const Results& latest, Columns actions, Columns extras) const {
  const Wiring& w = wiring_;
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
