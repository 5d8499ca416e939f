#pragma once

#include <memory>

#include "pool/pool.h"
#include "python/step_format.h"

namespace rlcore {

// Python's calls on a pool of any backend. `ids` is a sequence or None, and arrays have one row per
// id, in that order. Nothing changes until every argument has passed its checks.
class Stepper {
 public:
  Stepper(std::shared_ptr<Pool> pool, std::shared_ptr<StepFormat> format);

  Pool& pool() const { return *pool_; }
  const StepFormat& format() const { return *format_; }

  py::object step(py::handle actions, py::handle ids, py::handle out);
  void send(py::handle actions, py::handle ids);
  py::object receive(size_t count, double timeout);
  // `reset_backend` resets those envs, and puts their obs and info in the outputs.
  py::object reset(py::handle ids, py::handle reset_backend);

 private:
  void note_resets(py::handle step, Ids ids);

  std::shared_ptr<Pool> pool_;
  std::shared_ptr<StepFormat> format_;
  Table actions_;
  std::vector<bool> just_reset_;
  size_t just_reset_count_ = 0;
};

}  // namespace rlcore
