// Each part of the extension module.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "python/numpy.h"

namespace rlcore {

using namespace pybind11::literals;

void bind_layouts(py::module_& module);
void bind_pools(py::module_& module);
void bind_workers(py::module_& module);
void bind_replay(py::module_& module);
void bind_collector(py::module_& module);
void bind_compute(py::module_& module);
void bind_guard(py::module_& module);
void bind_noise(py::module_& module);

}  // namespace rlcore
