#pragma once

#include <pthread.h>

namespace rlcore {

// A mutex in shared memory that its owner's death releases.
class RobustMutex {
 public:
  RobustMutex();

  // Returns true if the last owner died holding it: the caller then repairs what it guards. If that
  // caller dies too, the next one is told again. Releases the host and heeds Ctrl-C while it waits.
  [[nodiscard]] bool lock();
  void unlock();

 private:
  pthread_mutex_t mutex_;
};

}  // namespace rlcore
