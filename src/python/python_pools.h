// The backends that call Python in the caller's own process.
#pragma once

#include "pool/pool.h"
#include "python/env_runner.h"

namespace rlcore {

// Separate envs, one after another.
class InProcessPool : public Pool {
 public:
  InProcessPool(const py::list& envs, std::shared_ptr<StepFormat> format);

  void reset(size_t env, const py::dict& arguments);

 private:
  void run(Ids ids, Columns actions, const Results& out) override;

  EnvRunner runner_;
};

// One object that steps every env at once.
class BatchedPool : public Pool {
 public:
  // step(actions) returns obs, info, final obs, final info, reward, terminated, truncated, and the
  // returns and lengths of reported episodes, each with a row per env.
  BatchedPool(py::object step, std::shared_ptr<StepFormat> format);

  bool steps_subsets() const override { return false; }
  // Puts every env's obs and info in the outputs.
  void show(py::handle obs, py::handle info);

 private:
  void run(Ids ids, Columns actions, const Results& out) override;
  void write(const Layout& layout, py::handle value, Columns to) const;

  py::object step_;
  std::shared_ptr<StepFormat> format_;
};

}  // namespace rlcore
