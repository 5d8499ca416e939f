#include "base/waiting.h"

#include <sched.h>
#include <unistd.h>
#if defined(__linux__)
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <chrono>
#include <ctime>

namespace rlcore {
namespace {

// Few, since whoever is awaited may be queued on this very core.
constexpr int kSpins = 4;
// A yield that takes this long handed a whole time slice to a thread that does not yield back.
constexpr double kLostSlice = 1e-3;
constexpr double kShortestBackOff = 2e-3, kLongestBackOff = 0.5;

timespec to_timespec(double seconds) {
  const auto whole = static_cast<time_t>(seconds);
  return {whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
}

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Notifier::notify() {
  count_.fetch_add(1);
#if defined(__linux__)
  if (asleep_.load()) syscall(SYS_futex, &count_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
#endif
}

void Notifier::sleep(uint32_t seen, double seconds) {
  asleep_.store(1);
  if (count() == seen) {
#if defined(__linux__)
    const timespec limit = to_timespec(seconds);
    syscall(SYS_futex, &count_, FUTEX_WAIT, seen, &limit, nullptr, 0);
#else
    const timespec nap = to_timespec(std::min(seconds, 5e-4));
    nanosleep(&nap, nullptr);
#endif
  }
  asleep_.store(0);
}

void Waiter::wait(Notifier& notifier, uint32_t seen, double seconds) {
  for (int spin = 0; spin < kSpins; ++spin) {
    if (notifier.count() != seen) return;
    relax();
  }
  const double start = now();
  double time = start;
  if (typical_wait_ < patience_ && start >= no_yield_until_) {
    const double until = start + std::min(patience_, seconds);
    while (notifier.count() == seen && time < until) {
      const double before = time;
      sched_yield();
      time = now();
      if (time - before > kLostSlice) {
        // A sleeper is woken ahead of a busy neighbour, where a yielder queues behind it.
        const bool again = before - no_yield_until_ < 4 * no_yield_span_;
        no_yield_span_ = again ? std::min(4 * no_yield_span_, kLongestBackOff) : kShortestBackOff;
        no_yield_until_ = time + no_yield_span_;
      }
    }
  }
  if (notifier.count() == seen && time - start < seconds) {
    notifier.sleep(seen, seconds - (time - start));
    time = now();
  }
  // Capped, so that one long pause does not outweigh many short waits.
  typical_wait_ += 0.125 * (std::min(time - start, 2 * patience_) - typical_wait_);
}

}  // namespace rlcore
