// The shared memory through which a pool and its worker processes hand steps to each other.
#pragma once

#include <atomic>
#include <functional>

#include "base/shared_memory.h"
#include "base/waiting.h"
#include "pool/results.h"

namespace rlcore {

// The signals. They exist before the envs do, so that a crash in a constructor has an index too.
class WorkerSignals {
 public:
  struct Caller {
    Notifier notifier;
    // Ring after every env, not only once the whole pool has finished.
    std::atomic<bool> eager;
  };
  struct Worker {
    Notifier notifier;
    std::atomic<bool> command;  // a message waits on the worker's socket
    std::atomic<bool> failed;   // an env raised; the report waits on the socket
    // The env being called, or -1, and a count of calls that tells a long one from many short ones.
    alignas(kCacheLine) std::atomic<int64_t> env;
    std::atomic<uint64_t> calls;
  };

  // Creates the memory, or joins it if a descriptor is given.
  WorkerSignals(size_t envs, size_t workers, int descriptor = -1);

  int descriptor() const { return memory_.descriptor(); }
  size_t envs() const { return envs_; }
  size_t workers() const { return workers_; }
  // Worker w has the envs from first_env(w) up to first_env(w + 1).
  size_t first_env(size_t worker) const { return (worker * envs_ + workers_ - 1) / workers_; }
  size_t worker_of(size_t env) const { return env * workers_ / envs_; }

  Caller& caller() const { return *reinterpret_cast<Caller*>(memory_.data()); }
  Worker& worker(size_t index) const { return reinterpret_cast<Worker*>(&caller() + 1)[index]; }
  // Set by the caller once the action is in place, and cleared by the worker once the result is.
  std::atomic<bool>& requested(size_t env) const {
    return reinterpret_cast<std::atomic<bool>*>(&worker(workers_))[env + flag_offsets_[env]];
  }

  // For the caller: makes the worker's `serve` return.
  void summon(size_t index);
  // For the caller: withdraws the steps that a worker has not begun.
  void cancel(size_t index);
  // For the caller: forgets what a worker that has failed or died was asked.
  void clear(size_t index);

  // For a worker: records which env it is about to call.
  void enter(size_t index, int64_t env);
  // For a worker: calls step(env) for each request until summoned.
  void serve(size_t index, const std::function<void(size_t)>& step);
  // For a worker: tells the caller that a report is on its way.
  void report_failure(size_t index);

 private:
  bool any_requested() const;

  size_t envs_, workers_;
  SharedMemory memory_;
  std::vector<size_t> flag_offsets_;  // keeps different workers' flags on different cache lines
};

// The rows: actions one way and results the other.
class SharedRows {
 public:
  // Creates the memory, or joins it if a descriptor is given.
  explicit SharedRows(const PoolShape& shape, int descriptor = -1);

  int descriptor() const { return memory_.descriptor(); }
  Columns actions() const { return actions_.columns(); }
  Results results() const { return {results_.columns(), shape_}; }

 private:
  PoolShape shape_;
  SharedMemory memory_;
  Table actions_, results_;
};

}  // namespace rlcore
