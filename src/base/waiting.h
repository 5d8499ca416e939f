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

// A counter that one side rings and one other waits on. Zeroed memory is a valid one, shared memory
// included, and neither side's death can block the other.
class alignas(kCacheLine) Bell {
 public:
  uint32_t rings() const { return rings_.load(); }
  // Makes a system call only if the other side is asleep.
  void ring();
  // Returns once rings() != seen, after `seconds`, or early on a signal.
  void sleep(uint32_t seen, double seconds);

 private:
  std::atomic<uint32_t> rings_{0}, asleep_{0};
};

// One thread's way of waiting on bells. It stays awake only while that has been paying off.
class Waiter {
 public:
  // `patience` is the longest that it stays awake in one wait, in seconds.
  explicit Waiter(double patience) : patience_(patience) {}

  // Returns once bell.rings() != seen, after `seconds`, or early on a signal.
  void wait(Bell& bell, uint32_t seen, double seconds);

 private:
  double patience_;
  double typical_wait_ = 0;
  double no_yield_until_ = 0;
  double no_yield_span_ = 0;
};

}  // namespace rlcore
