#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "base/waiting.h"

namespace rlcore {

// Runs the parts of a job on the calling thread and on helpers, which start when first needed.
// Part p goes to the same thread each time, to stay in its cache, but the caller takes over any
// part that has not been started. A helper that is asleep, preempted or lost to a fork delays
// nothing.
class ThreadPool {
 public:
  explicit ThreadPool(size_t threads);
  ~ThreadPool();

  size_t threads() const { return helpers_.size() + 1; }

  // Calls job(p) for each p below `parts`, at most threads(). One caller at a time; no throwing.
  void run(size_t parts, const std::function<void(size_t)>& job);
  // Calls job(j) for each j below `jobs`, on `threads` of the threads. Each starts on a range of
  // its own, so that it meets the same data each time, and then takes what is left of the others'
  // from their far ends. If jobs throw, the first one's exception is thrown once all have run.
  void share(size_t jobs, size_t threads, const std::function<void(size_t)>& job);

 private:
  enum class Part { kDone, kOffered, kTaken };
  struct Helper {
    Notifier notifier;
    std::atomic<Part> part{Part::kDone};
    std::unique_ptr<std::thread> thread;
  };

  void serve(size_t index);
  void take_if_offered(size_t index);

  std::vector<Helper> helpers_;
  const std::function<void(size_t)>* job_ = nullptr;
  Notifier finished_;
  Waiter waiter_;
  std::atomic<bool> stopping_{false};
  int process_;
};

}  // namespace rlcore
