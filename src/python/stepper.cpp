#include "python/stepper.h"

namespace rlcore {

Stepper::Stepper(std::shared_ptr<Pool> pool, std::shared_ptr<StepFormat> format)
    : pool_(std::move(pool)),
      format_(std::move(format)),
      actions_(pool_->shape().action, pool_->shape().envs),
      just_reset_(pool_->shape().envs) {
  if (pool_->shape() != format_->shape())
    throw py::value_error("the spaces do not match the pool's rows");
}

void Stepper::note_resets(py::handle step, Ids ids) {
  if (just_reset_count_ == 0) return;
  std::vector<uint8_t> mask;
  for (int64_t env : ids) {
    mask.push_back(just_reset_[env]);
    just_reset_count_ -= mask.back();
    just_reset_[env] = false;
  }
  format_->mark_after_reset(step, to_array<uint8_t>(mask, NPY_BOOL));
}

py::object Stepper::step(py::handle actions, py::handle chosen, py::handle out) {
  const Pool::Use use(*pool_);
  const bool whole = chosen.is_none();
  const std::vector<int64_t> subset =
      whole ? std::vector<int64_t>() : parse_ids(chosen, pool_->shape().envs);
  const Ids ids = whole ? format_->all() : Ids(subset);
  const HeldColumns held = format_->checked_actions(actions, ids);
  std::vector<Column> columns;
  py::object step =
      out.is_none() ? format_->allocate(ids, columns) : format_->reuse(out, ids, columns);
  if (whole) {
    // With `out`, the actions could be a view of the arrays about to be written.
    if (!out.is_none()) copy_rows(actions_.columns(), held.columns, ids);
    const Results results(columns, pool_->shape());
    pool_->step(ids, out.is_none() ? Columns(held.columns) : actions_.columns(), results);
    if (!pool_->writes_every_final()) results.complete(ids);
  } else {
    scatter_rows(actions_.columns(), held.columns, ids);
    pool_->step(ids, actions_.columns(), pool_->outputs());
    pool_->outputs().complete(ids);
    gather_rows(columns, pool_->outputs().all(), ids);
  }
  note_resets(step, ids);
  return step;
}

void Stepper::send(py::handle actions, py::handle chosen) {
  const Pool::Use use(*pool_);
  const std::vector<int64_t> subset =
      chosen.is_none() ? std::vector<int64_t>() : parse_ids(chosen, pool_->shape().envs);
  const Ids ids = chosen.is_none() ? pool_->all() : Ids(subset);
  scatter_rows(actions_.columns(), format_->checked_actions(actions, ids).columns, ids);
  pool_->send(ids, actions_.columns());
}

py::object Stepper::receive(size_t count, double timeout) {
  const Pool::Use use(*pool_);
  const std::vector<int64_t> ids = pool_->receive(count, timeout);
  py::object step = format_->gather(pool_->outputs(), ids);
  note_resets(step, ids);
  return step;
}

py::object Stepper::reset(py::handle chosen, py::handle reset_backend) {
  const Pool::Use use(*pool_);
  const std::vector<int64_t> ids = parse_ids(chosen, pool_->shape().envs);
  pool_->begin_reset(ids);
  reset_backend();
  pool_->finish_reset(ids);
  for (int64_t env : ids) {
    just_reset_count_ += !just_reset_[env];
    just_reset_[env] = true;
  }
  return format_->gather(pool_->outputs(), ids);
}

}  // namespace rlcore
