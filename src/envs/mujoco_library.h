// The user's own MuJoCo library, which is found at run time, so that rlcore builds without it.
#pragma once

#include <functional>
#include <string>

namespace rlcore::mujoco {

struct Library {
  // `address_of` gives the address of an exported name. Call it before any other use; it also
  // sees to it that MuJoCo's profiler, which can take 40% of a step, skips the calls of `guarded`.
  static void load(const std::function<void*(const char*)>& address_of);

  // Calls `work`, which may hold nothing with a destructor while it is in MuJoCo. Gives MuJoCo's
  // message for an error, which would otherwise end the process, or else null.
  static const char* guarded(void (*work)(void*), void* argument);

  static inline void (*step)(const void* model, void* data);
  static inline void (*forward)(const void* model, void* data);
  static inline void (*contact_forces)(const void* model, void* data);
  static inline void (*reset_data)(const void* model, void* data);
  static inline void (*get_state)(const void* model, const void* data, double* state, int parts);
  static inline void (*set_state)(const void* model, void* data, const double* state, int parts);
};

}  // namespace rlcore::mujoco
