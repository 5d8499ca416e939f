#include "envs/mujoco_library.h"

#include <csetjmp>
#include <cstdio>

namespace rlcore::mujoco {
namespace {

// The start of mjLogMessage.
struct LogMessage {
  int level, topic;
  char subject[1024];
};
constexpr int kErrorLevel = 3;

using LogHandler = void (*)(const LogMessage*);
using Clock = double (*)();

LogHandler (*set_threads_handler)(LogHandler);
LogHandler (*global_handler)();
Clock others_clock;

thread_local std::jmp_buf* recovery = nullptr;
thread_local char last_error[sizeof(LogMessage::subject)];

void handle(const LogMessage* message) {
  if (message->level != kErrorLevel) return global_handler()(message);
  std::snprintf(last_error, sizeof(last_error), "%s", message->subject);
  std::longjmp(*recovery, 1);
}

double clock_for_others() { return recovery ? 0 : others_clock(); }

}  // namespace

void Library::load(const std::function<void*(const char*)>& address_of) {
  const auto find = [&]<class T>(T& pointer, const char* name) {
    if (!pointer) pointer = reinterpret_cast<T>(address_of(name));
  };
  find(step, "mj_step");
  find(forward, "mj_forward");
  find(contact_forces, "mj_rnePostConstraint");
  find(reset_data, "mj_resetData");
  find(get_state, "mj_getState");
  find(set_state, "mj_setState");
  // MuJoCo's Python package catches errors through these too. No public call is per thread.
  find(set_threads_handler, "_mjPRIVATE_setTlsLogHandler");
  find(global_handler, "_mjPRIVATE_getGlobalLogHandler");

  Clock& clock = *static_cast<Clock*>(address_of("mjcb_time"));
  if (clock && clock != clock_for_others) {
    others_clock = clock;
    clock = clock_for_others;
  }
}

const char* Library::guarded(void (*work)(void*), void* argument) {
  std::jmp_buf here;
  const LogHandler earlier = set_threads_handler(handle);
  const auto finish = [&](const char* error) {
    recovery = nullptr;
    set_threads_handler(earlier);
    return error;
  };
  if (setjmp(here)) return finish(last_error);
  recovery = &here;
  work(argument);
  return finish(nullptr);
}

}  // namespace rlcore::mujoco
