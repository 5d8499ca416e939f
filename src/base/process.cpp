#include "base/process.h"

#include <signal.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace rlcore {

// PR_SET_PDEATHSIG would fire when the thread that started us ends, and a pipe would be held open
// by any process that the parent forked.
void die_with_parent(int parent) {
  std::thread([parent] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(250));
    kill(-getpid(), SIGKILL);
    _exit(1);
  }).detach();
}

}  // namespace rlcore
