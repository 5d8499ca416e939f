#include "pool/process_pool.h"

#include <algorithm>

namespace rlcore {
namespace {

constexpr double kSupervisionPeriod = 0.05;
// Short, because the workers need the core more than a waiting caller does.
constexpr double kCallerPatience = 100e-6;

}  // namespace

ProcessPool::ProcessPool(PoolShape shape, std::shared_ptr<WorkerSignals> signals,
                         Supervise supervise, bool can_restart)
    : Pool(shape),
      signals_(std::move(signals)),
      rows_(shape),
      supervise_(std::move(supervise)),
      waiter_(kCallerPatience),
      to_notify_(signals_->workers()),
      lost_(shape.envs) {
  if (!can_restart) return;
  std::vector<size_t> seen = shape.obs;
  seen.insert(seen.end(), shape.info.begin(), shape.info.end());
  shown_ = std::make_unique<Table>(seen, shape.envs);
}

void ProcessPool::fetch_reset(Ids ids) {
  copy_rows(outputs().seen(), rows_.results().seen(), ids);
  if (shown_) copy_rows(shown_->columns(), outputs().seen(), ids);
  for (int64_t env : ids) lost_[env] = false;
}

void ProcessPool::restarted(size_t worker) {
  if (!shown_ || worker >= signals_->workers()) throw UsageError("that worker cannot restart");
  for (size_t env = signals_->first_env(worker); env < signals_->first_env(worker + 1); ++env)
    lost_[env] = true;
}

void ProcessPool::request(Ids ids, Columns actions, bool eager) {
  copy_rows(rows_.actions(), actions, ids);
  if (signals_->caller().eager != eager) signals_->caller().eager = eager;
  for (int64_t env : ids) {
    if (lost_[env]) continue;
    signals_->requested(env).store(true, std::memory_order_release);
    to_notify_[signals_->worker_of(env)] = true;
  }
  for (size_t worker = 0; worker < to_notify_.size(); ++worker) {
    if (to_notify_[worker]) signals_->worker(worker).notifier.notify();
    to_notify_[worker] = false;
  }
}

void ProcessPool::deliver(Ids ids, const Results& out) {
  out.copy_from(rows_.results(), ids);
  if (!shown_) return;
  for (int64_t env : ids) {
    if (!lost_[env]) continue;
    lost_[env] = false;
    out.set(env, 0, false, true);
    out.restarted()[env] = true;
    copy_row(out.final_seen(), env, shown_->columns(), env);
  }
  copy_rows(shown_->columns(), out.seen(), ids);
}

void ProcessPool::run(Ids ids, Columns actions, const Results& out) {
  request(ids, actions, ids.size() != shape().envs && in_flight() > 0);
  await(ids, ids.size(), kForever);
  deliver(ids, out);
}

void ProcessPool::start(Ids ids, Columns actions) { request(ids, actions, true); }

std::optional<size_t> ProcessPool::failed_worker() const {
  for (size_t worker = 0; worker < signals_->workers(); ++worker) {
    if (signals_->worker(worker).failed) return worker;
  }
  return std::nullopt;
}

void ProcessPool::supervise(std::optional<size_t> failed) {
  std::vector<int64_t> dropped;
  if (failed) {
    for (size_t env = signals_->first_env(*failed); env < signals_->first_env(*failed + 1); ++env) {
      if (!finished(env)) dropped.push_back(static_cast<int64_t>(env));
    }
  }
  const bool moot = std::ranges::all_of(dropped, [&](int64_t env) { return needs_reset(env); });
  try {
    for (size_t worker : supervise_(failed, moot)) restarted(worker);
  } catch (...) {
    abandon(dropped);
    throw;
  }
  next_supervision_ = now() + kSupervisionPeriod;
}

void ProcessPool::await(Ids ids, size_t count, double timeout) {
  Notifier& notifier = signals_->caller().notifier;
  double time = now();
  const double deadline = time + timeout;
  for (;; time = now()) {
    const uint32_t seen = notifier.count();
    if (const auto failed = failed_worker(); failed || time >= next_supervision_) {
      host.check_interrupt();
      supervise(failed);
      continue;
    }
    const auto done = std::ranges::count_if(ids, [&](int64_t env) { return finished(env); });
    if (static_cast<size_t>(done) >= count || time >= deadline) return;
    Released released;
    waiter_.wait(notifier, seen, std::min(deadline, next_supervision_) - time);
  }
}

}  // namespace rlcore
