// A captured policy and its arrays, each with a row per env. rlcore/policies/wiring.py builds it.
#pragma once

#include "bind/compute.h"
#include "collect/device_policy.h"
#include "python/step_format.h"

namespace rlcore {

struct CapturedPolicy {
  using Places = std::vector<std::pair<size_t, size_t>>;

  // For one run. `state` and `initial` are the envs' memory, or None.
  std::unique_ptr<WiredPolicy> policy(const StepFormat& format, Columns seen_now, Columns extras,
                                      Noise* noise, py::handle state, py::handle initial) const;

  // Either the CPU's program, or a GPU's groups and the pinned arrays that they point into.
  ProgramBinding* binding;
  std::vector<DevicePolicy::Group> groups;
  py::list pinned;
  // The inputs and then the outputs, of which the other members give indices.
  py::list arrays;
  size_t inputs;
  Places seen;
  std::vector<size_t> action;
  std::vector<std::pair<std::string, size_t>> recorded;
  // The array, and how many of each env's draws are uniform.
  std::optional<std::pair<size_t, size_t>> draws;
  // The state, and the next one.
  std::optional<std::pair<size_t, size_t>> memory;
  Places stored, stored_seen;
};

void bind_captured_policy(py::module_& module);

}  // namespace rlcore
