// A pool's columns as Python sees them: actions in, `Step` objects out.
#pragma once

#include <array>

#include "pool/results.h"
#include "python/layout.h"
#include "python/recycler.h"

namespace rlcore {

// The leaves that every env has.
struct ScalarLeaves {
  Leaf reward = Leaf::number("reward", NPY_FLOAT64);
  Leaf terminated = Leaf::number("terminated", NPY_BOOL);
  Leaf truncated = Leaf::number("truncated", NPY_BOOL);
  Leaf first{"first", NPY_BOOL};
  Leaf restarted{"restarted", NPY_BOOL};
};
const ScalarLeaves& scalar_leaves();

class StepFormat {
 public:
  // `info` is a dict in which each value's leaf is followed by that of its presence mask.
  StepFormat(Layout obs, Layout info, Layout action, size_t envs, bool can_restart,
             py::type step_type);

  const Layout& obs() const { return obs_; }
  const Layout& info() const { return info_; }
  const Layout& action() const { return action_; }
  const PoolShape& shape() const { return shape_; }
  Ids all() const { return all_; }

  // A Step of new arrays with a row for each id, and the columns to fill it through. Those that a
  // Step does not show point at scratch space.
  py::object allocate(Ids ids, std::vector<Column>& columns) const;
  // The same over the arrays of an earlier Step.
  py::object reuse(py::handle step, Ids ids, std::vector<Column>& columns) const;
  py::object gather(const Results& from, Ids ids) const;

  // Tells a Step which of its rows are the first transitions since a manual reset.
  void mark_after_reset(py::handle step, py::handle mask) const;
  // Checks actions with a row for each id; an error names the env.
  HeldColumns checked_actions(py::handle actions, Ids ids) const;
  // A bool array of the envs whose episodes these flags end. Each has a row for every env.
  py::object ended(py::handle terminated, py::handle truncated) const;

 private:
  enum Field {
    kReward,
    kTerminated,
    kTruncated,
    kFirst,
    kRestarted,
    kObs,
    kInfo,
    kFinalObs,
    kFinalInfo,
    kIds,
    kAfterReset,
    kFields
  };

  template <class AtLeaf, class AtLayout>
  py::object assemble(Ids ids, std::vector<Column>& columns, AtLeaf at_leaf,
                      AtLayout at_layout) const;
  void set(py::handle step, Field field, py::handle value) const;

  Layout obs_, info_, action_;
  PoolShape shape_;
  bool can_restart_;
  py::type step_type_;
  std::array<py::object, kFields> names_;
  // Read-only, and shared by every Step of the whole pool.
  py::object all_ids_, none_restarted_;
  std::vector<int64_t> all_;
  Table unshown_;
  mutable Recycler recycler_;
};

}  // namespace rlcore
