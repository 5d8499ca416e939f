#include "python/env_runner.h"

namespace rlcore {
namespace {

py::object make_env_error(size_t env, const std::string& what) {
  return py::module_::import("rlcore.errors")
      .attr("EnvError")("env " + std::to_string(env) + ": " + what, env);
}

[[noreturn]] void raise(py::handle error) {
  py::set_error(py::type::handle_of(error), error);
  throw py::error_already_set();
}

template <class NetworkSpec>
void blaming(size_t env, const char* method, NetworkSpec body) {
  try {
    body();
  } catch (const BadValue& error) {
    raise_env_error(env, std::string("in ") + method + ", " + error.what());
  } catch (py::error_already_set& cause) {
    // Ctrl-C and an exit asked for by a signal handler are not the env's doing.
    if (!cause.matches(PyExc_Exception)) throw;
    const py::object error = make_env_error(
        env, std::string(method) + " raised " + std::string(py::repr(cause.value())));
    if (cause.trace()) PyException_SetTraceback(cause.value().ptr(), cause.trace().ptr());
    PyException_SetCause(error.ptr(), cause.value().inc_ref().ptr());
    raise(error);
  }
}

// The items of what a step or reset returned, which stay alive through `returned`.
PyObject** unpack(py::handle returned, Py_ssize_t count, const char* expected) {
  PyObject* tuple = returned.ptr();
  if (PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == count) return &PyTuple_GET_ITEM(tuple, 0);
  const std::string came = PyTuple_Check(tuple)
                               ? std::to_string(PyTuple_GET_SIZE(tuple)) + " values"
                               : std::string("a ") + Py_TYPE(tuple)->tp_name;
  throw BadValue("the result is " + came + ", expected " + expected, -1);
}

// Null if absent.
py::object lookup(py::handle dict, py::handle key) {
  PyObject* value = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (!value && PyErr_Occurred()) throw py::error_already_set();
  return py::reinterpret_borrow<py::object>(value);
}

}  // namespace

void raise_env_error(size_t env, const std::string& what) { raise(make_env_error(env, what)); }

EnvRunner::EnvRunner(const py::list& envs, size_t first, std::shared_ptr<StepFormat> format)
    : first_(first), format_(std::move(format)) {
  if (first + envs.size() > format_->shape().envs)
    throw py::value_error("more envs than the pool has rows");
  for (py::handle env : envs) {
    steps_.push_back(env.attr("step"));
    resets_.push_back(env.attr("reset"));
  }
}

void EnvRunner::write_info(py::handle info, Columns to, size_t env) const {
  if (!PyDict_Check(info.ptr())) {
    throw BadValue(std::string("info is a ") + Py_TYPE(info.ptr())->tp_name + ", expected a dict",
                   -1);
  }
  const Layout& layout = format_->info();
  for (size_t c = 0; c + 1 < to.size(); c += 2) {
    const py::object value = lookup(info, layout.keys().at(c));
    const bool present = value && !value.is_none();
    to[c + 1].as<bool>()[env] = present;
    if (!present) {
      std::memset(to[c].row(env), 0, to[c].row_bytes);
      continue;
    }
    try {
      layout.leaves()[c].write(value, kOneValue, to[c].row(env));
    } catch (const BadValue& error) {
      throw BadValue(std::string(error.what()) +
                         "; info_keys={name: space} declares a value's shape and dtype",
                     -1);
    }
  }
}

ReportedEpisode EnvRunner::reported_episode(py::handle info) const {
  const py::object episode = lookup(info, episode_key_);
  // Some envs use the key for something else, such as a count.
  if (!episode || !PyDict_Check(episode.ptr()) || !episode.contains("r") || !episode.contains("l"))
    return {};
  const py::object as_array = py::module_::import("numpy").attr("asarray");
  const auto number = [&](const char* key) {
    return py::float_(as_array(episode[key]).attr("item")());
  };
  return {number("r").cast<double>(), py::int_(number("l")).cast<int64_t>()};
}

void EnvRunner::write_reset(py::handle returned, size_t env, const Results& out) const {
  PyObject** items = unpack(returned, 2, "(obs, info)");
  format_->obs().write(items[0], out.obs(), env);
  write_info(items[1], out.info(), env);
}

void EnvRunner::reset(size_t env, const py::dict& arguments, const Results& out) const {
  blaming(env, "reset", [&] { write_reset(resets_[env - first_](**arguments), env, out); });
}

void EnvRunner::step(size_t env, Columns actions, const Results& out) const {
  blaming(env, "step", [&] {
    const py::object returned = call(steps_[env - first_], format_->action().element(actions, env));
    PyObject** items = unpack(returned, 5, "(obs, reward, terminated, truncated, info)");
    const ScalarLeaves& scalars = scalar_leaves();

    format_->obs().write(items[0], out.obs(), env);
    scalars.reward.write(items[1], kOneValue, out.all()[Results::kReward].row(env));
    scalars.terminated.write(items[2], kOneValue, out.all()[Results::kTerminated].row(env));
    scalars.truncated.write(items[3], kOneValue, out.all()[Results::kTruncated].row(env));
    write_info(items[4], out.info(), env);
    out.set(env, out.reward()[env], out.terminated()[env], out.truncated()[env]);
    if (out.first()[env]) out.reported()[env] = reported_episode(items[4]);
  });
  if (!out.first()[env]) return;
  copy_row(out.final_seen(), env, out.seen(), env);
  blaming(env, "reset", [&] { write_reset(resets_[env - first_](), env, out); });
}

}  // namespace rlcore
