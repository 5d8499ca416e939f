// Each part of the extension module.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "python/numpy.h"

namespace rlcore {

using namespace pybind11::literals;

inline size_t within(size_t index, size_t bound) {
  if (index >= bound) throw py::index_error("index " + std::to_string(index) + " is out of range");
  return index;
}

void bind_layouts(py::module_& module);
void bind_pools(py::module_& module);
void bind_env_types(py::module_& module);
void bind_native_pool(py::module_& module);
void bind_mujoco(py::module_& module);
void bind_workers(py::module_& module);
void bind_replay(py::module_& module);
void bind_collector(py::module_& module);
void bind_compute(py::module_& module);
void bind_guard(py::module_& module);
void bind_noise(py::module_& module);

}  // namespace rlcore
