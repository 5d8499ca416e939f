#include "base/thread_pool.h"

#include <unistd.h>

#include <algorithm>
#include <exception>
#include <mutex>

namespace rlcore {
namespace {

// Long enough to span the Python between two kernels, after which a wake-up would come late.
constexpr double kPatience = 1e-3;
constexpr double kLongSleep = 3600;

}  // namespace

ThreadPool::ThreadPool(size_t threads)
    : helpers_(std::max<size_t>(threads, 1) - 1), waiter_(kPatience), process_(getpid()) {}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (Helper& helper : helpers_) {
    if (!helper.thread) continue;
    if (getpid() != process_) {
      // After a fork the thread does not exist, and its handle can be neither joined nor destroyed.
      static_cast<void>(helper.thread.release());
      continue;
    }
    helper.notifier.notify();
    helper.thread->join();
  }
}

void ThreadPool::run(size_t parts, const std::function<void(size_t)>& job) {
  const size_t offers = parts - 1;
  for (size_t h = 0; h < offers; ++h) {
    if (!helpers_[h].thread)
      helpers_[h].thread = std::make_unique<std::thread>([=, this] { serve(h); });
  }
  job_ = &job;
  for (size_t h = 0; h < offers; ++h) {
    helpers_[h].part = Part::kOffered;
    helpers_[h].notifier.notify();
  }
  job(0);
  for (size_t h = 0; h < offers; ++h) take_if_offered(h);
  for (size_t h = 0; h < offers; ++h) {
    for (uint32_t seen = finished_.count(); helpers_[h].part != Part::kDone;
         seen = finished_.count()) {
      waiter_.wait(finished_, seen, kLongSleep);
    }
  }
}

void ThreadPool::share(size_t jobs, size_t threads, const std::function<void(size_t)>& job) {
  std::vector<std::atomic<bool>> taken(jobs);
  std::mutex failing;
  std::exception_ptr failure;
  size_t failed = jobs;
  const auto attempt = [&](size_t j) {
    if (taken[j].load(std::memory_order_relaxed) || taken[j].exchange(true)) return;
    try {
      job(j);
    } catch (...) {
      const std::lock_guard lock(failing);
      if (j < failed) failed = j, failure = std::current_exception();
    }
  };
  run(threads, [&](size_t thread) {
    const size_t first = thread * jobs / threads, end = (thread + 1) * jobs / threads;
    for (size_t j = first; j < end; ++j) attempt(j);
    for (size_t back = 1; back <= jobs - (end - first); ++back)
      attempt((first + jobs - back) % jobs);
  });
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::take_if_offered(size_t index) {
  Part expected = Part::kOffered;
  if (!helpers_[index].part.compare_exchange_strong(expected, Part::kTaken)) return;
  (*job_)(index + 1);
  helpers_[index].part = Part::kDone;
  finished_.notify();
}

void ThreadPool::serve(size_t index) {
  Waiter waiter(kPatience);
  Notifier& notifier = helpers_[index].notifier;
  for (uint32_t seen = notifier.count(); !stopping_; seen = notifier.count()) {
    take_if_offered(index);
    waiter.wait(notifier, seen, kLongSleep);
  }
}

}  // namespace rlcore
