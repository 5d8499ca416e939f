#include "compute/parallel.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "base/thread_pool.h"

namespace rlcore {
namespace {

// Some 5 microseconds.
constexpr size_t kWorkPerThread = 150'000;

std::atomic<size_t> default_threads{1};
thread_local size_t own_threads = 0;

struct Shared {
  std::mutex in_use;
  std::unique_ptr<ThreadPool> pool;
};

// Never destroyed, since a daemon thread may still be in a kernel when the process exits.
Shared& shared() {
  static Shared& instance = *new Shared;
  return instance;
}

}  // namespace

void set_kernel_threads(size_t threads) { default_threads = std::max<size_t>(threads, 1); }
size_t exchange_own_kernel_threads(size_t threads) { return std::exchange(own_threads, threads); }
size_t kernel_threads() { return own_threads ? own_threads : default_threads.load(); }

void for_each_job(size_t jobs, size_t multiply_adds, const std::function<void(size_t)>& job) {
  const size_t threads = std::min({kernel_threads(), jobs, multiply_adds / kWorkPerThread});
  std::unique_lock lock(shared().in_use, std::defer_lock);
  if (threads <= 1 || !lock.try_lock()) {
    for (size_t j = 0; j < jobs; ++j) job(j);
    return;
  }
  auto& pool = shared().pool;
  if (!pool || pool->threads() < threads)
    pool = std::make_unique<ThreadPool>(std::max(threads, kernel_threads()));
  pool->share(jobs, threads, job);
}

}  // namespace rlcore
