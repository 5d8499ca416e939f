#include "python/step_format.h"

#include <numeric>

namespace rlcore {
namespace {

py::object read_only(py::object array) {
  PyArray_CLEARFLAGS(as_array(array), NPY_ARRAY_WRITEABLE);
  return array;
}

void refuse_overlap(Columns columns, size_t rows) {
  for (size_t a = 0; a < columns.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (columns[a].data < columns[b].row(rows) && columns[b].data < columns[a].row(rows)) {
        throw BadValue("out: two of its arrays share memory", -1);
      }
    }
  }
}

}  // namespace

const ScalarLeaves& scalar_leaves() {
  static const ScalarLeaves leaves;
  return leaves;
}

StepFormat::StepFormat(Layout obs, Layout info, Layout action, size_t envs, bool can_restart,
                       py::type step_type)
    : obs_(std::move(obs)),
      info_(std::move(info)),
      action_(std::move(action)),
      shape_{envs, obs_.row_bytes(), info_.row_bytes(), action_.row_bytes()},
      can_restart_(can_restart),
      step_type_(std::move(step_type)),
      names_{intern("reward"),     intern("terminated"), intern("truncated"),  intern("first"),
             intern("restarted"),  intern("obs"),        intern("info"),       intern("final_obs"),
             intern("final_info"), intern("ids"),        intern("after_reset")},
      unshown_(std::vector<size_t>{1, sizeof(ReportedEpisode)}, envs),
      // The caller usually holds one Step while the next is made.
      recycler_(2 * shape_.result_rows().size()) {
  all_.resize(envs);
  std::iota(all_.begin(), all_.end(), 0);
  all_ids_ = read_only(to_array<int64_t>(all_, NPY_INT64));
  none_restarted_ = read_only(to_array<uint8_t>(std::vector<uint8_t>(envs), NPY_BOOL));
}

void StepFormat::set(py::handle step, Field field, py::handle value) const {
  if (PyObject_GenericSetAttr(step.ptr(), names_[field].ptr(), value.ptr()) < 0)
    throw py::error_already_set();
}

void StepFormat::mark_after_reset(py::handle step, py::handle mask) const {
  set(step, kAfterReset, mask);
}

// The dataclass's own __init__ would cost as much as stepping a small pool does.
template <class AtLeaf, class AtLayout>
py::object StepFormat::assemble(Ids ids, std::vector<Column>& columns, AtLeaf at_leaf,
                                AtLayout at_layout) const {
  auto* type = reinterpret_cast<PyTypeObject*>(step_type_.ptr());
  py::object step = own(type->tp_alloc(type, 0));
  const auto add = [&](Field field, const Leaf& leaf) {
    const py::object array = at_leaf(field, leaf);
    columns.push_back({data_of(array), leaf.bytes()});
    set(step, field, array);
  };
  const ScalarLeaves& scalars = scalar_leaves();
  const bool whole = ids.size() == shape_.envs;
  columns.reserve(Results::kFixed + 2 * (shape_.obs.size() + shape_.info.size()));
  add(kReward, scalars.reward);
  add(kTerminated, scalars.terminated);
  add(kTruncated, scalars.truncated);
  add(kFirst, scalars.first);
  if (whole && !can_restart_) {
    columns.push_back(unshown_.columns()[0]);
    set(step, kRestarted, none_restarted_);
  } else {
    add(kRestarted, scalars.restarted);
  }
  columns.push_back(unshown_.columns()[1]);
  set(step, kObs, at_layout(kObs, obs_));
  set(step, kInfo, at_layout(kInfo, info_));
  set(step, kFinalObs, at_layout(kFinalObs, obs_));
  set(step, kFinalInfo, at_layout(kFinalInfo, info_));
  const bool in_order = whole && (ids.data() == all_.data() || std::ranges::equal(ids, all_));
  set(step, kIds, in_order ? all_ids_ : to_array(ids, NPY_INT64));
  set(step, kAfterReset, py::none());
  return step;
}

py::object StepFormat::allocate(Ids ids, std::vector<Column>& columns) const {
  return assemble(
      ids, columns, [&](Field, const Leaf& leaf) { return recycler_.allocate(leaf, ids.size()); },
      [&](Field, const Layout& layout) {
        return layout.build([&](const Leaf& leaf, size_t) {
          py::object array = recycler_.allocate(leaf, ids.size());
          columns.push_back({data_of(array), leaf.bytes()});
          return array;
        });
      });
}

py::object StepFormat::reuse(py::handle earlier, Ids ids, std::vector<Column>& columns) const {
  if (!py::isinstance(earlier, step_type_))
    throw py::type_error("out must be a Step that this pool returned");
  py::object step = assemble(
      ids, columns,
      [&](Field field, const Leaf& leaf) {
        py::object array = earlier.attr(names_[field]);
        leaf.writable(array, static_cast<int64_t>(ids.size()));
        return array;
      },
      [&](Field field, const Layout& layout) {
        HeldColumns held;
        layout.writable(earlier.attr(names_[field]), ids.size(), held);
        columns.insert(columns.end(), held.columns.begin(), held.columns.end());
        // Containers of its own, so that nothing can drop an array while it is being written.
        return layout.build([&](const Leaf&, size_t index) { return held.arrays[index]; });
      });
  refuse_overlap(columns, ids.size());
  return step;
}

py::object StepFormat::gather(const Results& from, Ids ids) const {
  std::vector<Column> columns;
  py::object step = allocate(ids, columns);
  from.complete(ids);
  gather_rows(columns, from.all(), ids);
  return step;
}

py::object StepFormat::ended(py::handle terminated, py::handle truncated) const {
  const auto envs = static_cast<int64_t>(shape_.envs);
  const ScalarLeaves& scalars = scalar_leaves();
  py::object either = scalars.first.allocate(envs);
  scalars.terminated.write(terminated, envs, data_of(either));
  const py::object cut = scalars.truncated.checked(truncated, envs);
  for (int64_t env : all_) data_of(either)[env] |= data_of(cut)[env];
  return either;
}

HeldColumns StepFormat::checked_actions(py::handle actions, Ids ids) const {
  try {
    return action_.checked(actions, ids.size());
  } catch (const BadValue& error) {
    if (error.row < 0) throw;
    throw BadValue("env " + std::to_string(ids[error.row]) + ": " + error.what(), error.row);
  }
}

}  // namespace rlcore
