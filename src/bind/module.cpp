#define RLCORE_LOADS_NUMPY
#include <system_error>

#include "base/host.h"
#include "base/isa.h"
#include "bind/bind.h"

namespace rlcore {
namespace {

void connect_host() {
  host.release = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  host.resume = [](void* thread) { PyEval_RestoreThread(static_cast<PyThreadState*>(thread)); };
  host.check_interrupt = [] {
    py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
  };
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    py::set_error(py::module_::import("rlcore.errors").attr("Error"), error.what());
  } catch (const EnvFault& error) {
    const py::object kind = py::module_::import("rlcore.errors").attr("EnvError");
    // An env's own message need not be UTF-8.
    const py::object text = py::bytes(error.what()).attr("decode")("utf-8", "replace");
    py::set_error(kind, kind(text, error.env));
  } catch (const std::system_error& error) {
    py::set_error(PyExc_OSError, py::make_tuple(error.code().value(), error.what()));
  }
}

}  // namespace
}  // namespace rlcore

PYBIND11_MODULE(extension, module) {
  using namespace rlcore;
  if (PyArray_ImportNumPyAPI() < 0) throw py::error_already_set();
  connect_host();
  py::register_local_exception_translator(translate);
  module.attr("isa") = active_isa();
  module.attr("supported_isas") = supported_isas();
  bind_layouts(module);
  bind_pools(module);
  bind_env_types(module);
  bind_native_pool(module);
  bind_mujoco(module);
  bind_workers(module);
  bind_replay(module);
  bind_noise(module);
  bind_compute(module);
  bind_guard(module);
  bind_collector(module);
}
