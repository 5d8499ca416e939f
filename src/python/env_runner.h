// Calls Python envs, and checks and writes what they return.
#pragma once

#include <memory>

#include "python/step_format.h"

namespace rlcore {

// Raises rlcore.EnvError.
[[noreturn]] void raise_env_error(size_t env, const std::string& what);

class EnvRunner {
 public:
  // The envs have the indices from `first` up, which is also the row of each in every column.
  EnvRunner(const py::list& envs, size_t first, std::shared_ptr<StepFormat> format);

  bool has(size_t env) const { return env - first_ < steps_.size(); }

  // Both raise EnvError for whatever goes wrong in the env or with what it returns.
  void step(size_t env, Columns actions, const Results& out) const;
  void reset(size_t env, const py::dict& arguments, const Results& out) const;

 private:
  void write_reset(py::handle returned, size_t env, const Results& out) const;
  void write_info(py::handle info, Columns to, size_t env) const;
  ReportedEpisode reported_episode(py::handle info) const;

  std::vector<py::object> steps_, resets_;
  size_t first_;
  std::shared_ptr<StepFormat> format_;
  py::object episode_key_ = intern("episode");
};

}  // namespace rlcore
