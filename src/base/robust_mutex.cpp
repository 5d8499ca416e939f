#include "base/robust_mutex.h"

#include <cerrno>
#include <ctime>
#include <system_error>

#include "base/host.h"
#include "base/waiting.h"

namespace rlcore {
namespace {

// Holders keep the lock for microseconds, which is less than a sleep and a wake cost.
constexpr double kSpinSeconds = 50e-6;
constexpr long kNapNanoseconds = 20'000'000;

int lock_or_nap(pthread_mutex_t& mutex) {
#if defined(__linux__)
  timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_nsec += kNapNanoseconds;
  limit.tv_sec += limit.tv_nsec / 1'000'000'000;
  limit.tv_nsec %= 1'000'000'000;
  const int status = pthread_mutex_timedlock(&mutex, &limit);
  return status == ETIMEDOUT ? EBUSY : status;
#else
  const timespec nap{0, kNapNanoseconds / 100};
  nanosleep(&nap, nullptr);
  return pthread_mutex_trylock(&mutex);
#endif
}

}  // namespace

RobustMutex::RobustMutex() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
#if defined(__linux__)
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
#endif
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

bool RobustMutex::lock() {
  int status = pthread_mutex_trylock(&mutex_);
  if (status == EBUSY) {
    for (const double until = now() + kSpinSeconds; status == EBUSY && now() < until;) {
      relax();
      status = pthread_mutex_trylock(&mutex_);
    }
    Released released(status == EBUSY);
    while (status == EBUSY && (status = lock_or_nap(mutex_)) == EBUSY) host.check_interrupt();
  }
#if defined(__linux__)
  if (status == EOWNERDEAD) {
    pthread_mutex_consistent(&mutex_);
    return true;
  }
#endif
  if (status != 0)
    throw std::system_error(status, std::generic_category(), "locking shared memory");
  return false;
}

void RobustMutex::unlock() { pthread_mutex_unlock(&mutex_); }

}  // namespace rlcore
