#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "pool/pool.h"
#include "pool/worker_signals.h"

namespace rlcore {

// The caller's side of envs that run in worker processes.
class ProcessPool : public Pool {
 public:
  // Deals with the worker whose env has raised, if given one, and with any that has died or hung.
  // Throws, or returns those that it replaced. `moot` says that the step which raised had already
  // been given up. It is called with the host held, on each failure and
  // every few hundredths of a second of waiting.
  using Supervise = std::function<std::vector<size_t>(std::optional<size_t> failed, bool moot)>;

  ProcessPool(PoolShape shape, std::shared_ptr<WorkerSignals> signals, Supervise supervise,
              bool can_restart);

  int rows_descriptor() const { return rows_.descriptor(); }

  // Puts in the outputs what workers wrote when told to reset these envs.
  void fetch_reset(Ids ids);

  // Once a replacement worker has reset its envs. Each reports a truncation as the
  // result of its present step, or of its next if it was idle.
  void restarted(size_t worker);

 private:
  void run(Ids ids, Columns actions, const Results& out) override;
  void start(Ids ids, Columns actions) override;
  bool finished(int64_t env) const override { return !signals_->requested(env); }
  void await(Ids ids, size_t count, double timeout) override;
  void fetch(Ids ids) override { deliver(ids, outputs()); }

  void request(Ids ids, Columns actions, bool eager);
  void deliver(Ids ids, const Results& out);
  std::optional<size_t> failed_worker() const;
  void supervise(std::optional<size_t> failed);

  std::shared_ptr<WorkerSignals> signals_;
  SharedRows rows_;
  Supervise supervise_;
  Waiter waiter_;
  double next_supervision_ = 0;
  std::vector<bool> to_notify_, lost_;
  // What each env last showed the caller, which a restart makes its final observation. Kept only
  // by pools that can restart.
  std::unique_ptr<Table> shown_;
};

}  // namespace rlcore
