// Waiting for another thread or process: spin briefly, then yield, then sleep.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/table.h"

namespace rlcore {

// Seconds on a clock that never goes back.
double now();

// Tells the CPU that this is a spin loop.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A counter that one side raises and one other waits on. Zeroed memory is a valid one, shared
// memory included, and neither side's death can block the other.
class alignas(kCacheLine) Notifier {
 public:
  uint32_t count() const { return count_.load(); }
  // Makes a system call only if the other side is asleep.
  void notify();
  // Returns once count() != seen, after `seconds`, or early on a signal.
  void sleep(uint32_t seen, double seconds);

 private:
  std::atomic<uint32_t> count_{0}, asleep_{0};
};

// One thread's way of waiting on bells. It stays awake only while that has been paying off.
class Waiter {
 public:
  // `patience` is the longest that it stays awake in one wait, in seconds.
  explicit Waiter(double patience) : patience_(patience) {}

  // Returns once notifier.count() != seen, after `seconds`, or early on a signal.
  void wait(Notifier& notifier, uint32_t seen, double seconds);

 private:
  double patience_;
  double typical_wait_ = 0;
  double no_yield_until_ = 0;
  double no_yield_span_ = 0;
};

}  // namespace rlcore
