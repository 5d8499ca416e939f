// How the core cooperates with the interpreter that hosts it, without knowing of Python.
#pragma once

#include <stdexcept>
#include <string>

namespace rlcore {

// A call that is wrong for the object's present state, such as a step before the first reset.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A native env could not go on.
struct EnvFault : std::runtime_error {
  EnvFault(size_t env, const std::string& what)
      : std::runtime_error("env " + std::to_string(env) + ": " + what), env(env) {}
  size_t env;
};

struct Host {
  // Lets the host's other threads run. Returns what `resume` needs, or null if already released.
  void* (*release)() = []() -> void* { return nullptr; };
  void (*resume)(void*) = [](void*) {};
  // Throws if the user has interrupted. May be called while released.
  void (*check_interrupt)() = [] {};
};

// Set once, when the module loads.
inline Host host;

// A scope that waits or computes for long, and touches nothing of the host's. Scopes may nest.
class Released {
 public:
  explicit Released(bool worthwhile = true) : token_(worthwhile ? host.release() : nullptr) {}
  Released(const Released&) = delete;
  // An interpreter that is shutting down ends a daemon thread by unwinding it from `resume`.
  ~Released() noexcept(false) {
    if (token_) host.resume(token_);
  }

 private:
  void* token_;
};

}  // namespace rlcore
