// A policy that is captured on a GPU. The collector's own threads fill and read its pinned memory.
#pragma once

#include "collect/wired_policy.h"

namespace rlcore {

class DevicePolicy : public WiredPolicy {
 public:
  // Consecutive envs that the device acts on together. All groups have as many.
  struct Group {
    // For each slot, the group's rows of it in pinned memory.
    std::vector<Column> pinned;
    // Queues the upload, the graph and the download; and waits for them.
    std::function<void()> launch, wait;
  };

  // The first `inputs` slots are inputs, and the others outputs. `groups` must outlive the policy.
  // With several groups, or a call for only some envs, no row may depend on another.
  DevicePolicy(std::span<const Group> groups, size_t inputs, Wiring wiring, size_t envs);

  void act(Ids ids, const Results& latest, Columns actions, Columns extras) override;
  bool is_divisible() const override { return true; }
  // The threads step one group's envs while the device acts for the next.
  void run(const Stretch& stretch) override;

 private:
  // For consecutive envs of one group.
  void stage(size_t first, size_t count) const;
  void unstage(size_t first, size_t count) const;
  void for_each_tile(const Stretch& stretch, size_t group,
                     const std::function<void(Ids)>& job) const;

  std::span<const Group> groups_;
  size_t inputs_, size_;
  bool launched_ahead_ = false;
};

}  // namespace rlcore
