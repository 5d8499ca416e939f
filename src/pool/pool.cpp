#include "pool/pool.h"

#include <algorithm>
#include <numeric>
#include <string>

namespace rlcore {

Pool::Use::Use(Pool& pool) : pool_(pool) {
  if (pool.in_use_.exchange(true)) {
    throw UsageError("the pool is in the middle of another call; use it from one thread at a time");
  }
}

Pool::Pool(PoolShape shape)
    : shape_(std::move(shape)),
      outputs_(shape_.result_rows(), shape_.envs),
      all_(shape_.envs),
      state_(shape_.envs, State::kNeedsReset) {
  std::iota(all_.begin(), all_.end(), 0);
}

void Pool::require_idle(Ids ids) const {
  if (ids.size() != shape_.envs && !steps_subsets()) {
    throw UsageError("a Gymnasium vector env steps all of its envs together; leave out ids");
  }
  if (idle_ == shape_.envs) return;
  for (int64_t env : ids) {
    if (state_[env] == State::kIdle) continue;
    throw UsageError("env " + std::to_string(env) +
                     (in_flight(env) ? " has a step in flight; call recv() or reset() first"
                                     : " is new or its last call failed; call reset() first"));
  }
}

void Pool::set_state(Ids ids, State state) {
  for (int64_t env : ids) {
    idle_ += (state == State::kIdle) - (state_[env] == State::kIdle);
    state_[env] = state;
  }
  if (state != State::kInFlight)
    std::erase_if(flying_, [&](int64_t env) { return !in_flight(env); });
}

void Pool::abandon(Ids ids) {
  ++version_;
  set_state(ids, State::kNeedsReset);
}

void Pool::step(Ids ids, Columns actions, const Results& out) {
  require_idle(ids);
  ++version_;
  try {
    run(ids, actions, out);
  } catch (...) {
    abandon(ids);
    throw;
  }
}

void Pool::send(Ids ids, Columns actions) {
  require_idle(ids);
  ++version_;
  try {
    start(ids, actions);
  } catch (...) {
    abandon(ids);
    throw;
  }
  set_state(ids, State::kInFlight);
  flying_.insert(flying_.end(), ids.begin(), ids.end());
}

std::vector<int64_t> Pool::receive(size_t count, double timeout) {
  if (flying_.empty()) throw UsageError("no step is in flight; call send() first");
  count = std::min(count, flying_.size());
  await(flying_, count, timeout);
  std::vector<int64_t> ids;
  for (int64_t env : flying_) {
    if (ids.size() < count && finished(env)) ids.push_back(env);
  }
  std::ranges::sort(ids);
  receive(ids);
  return ids;
}

void Pool::receive(Ids ids) {
  settle(ids);
  ++version_;
  fetch(ids);
  set_state(ids, State::kIdle);
}

void Pool::begin_reset(Ids ids) {
  abandon(ids);
  settle(ids);
}

void Pool::finish_reset(Ids ids) {
  const Results out = outputs();
  for (int64_t env : ids) {
    out.set(env, 0, false, false);
    out.first()[env] = true;
  }
  copy_rows(out.final_seen(), out.seen(), ids);
  set_state(ids, State::kIdle);
}

}  // namespace rlcore
