#include "collect/device_policy.h"

#include <algorithm>

#include "compute/parallel.h"

namespace rlcore {
namespace {

constexpr size_t kTile = 128;
// Of drawing an env's noise, and of moving and recording its rows, in multiply-adds.
constexpr size_t kWorkPerRow = 1000;

}  // namespace

DevicePolicy::DevicePolicy(std::span<const Group> groups, size_t inputs, Wiring wiring, size_t envs)
    : WiredPolicy(std::move(wiring), envs),
      groups_(groups),
      inputs_(inputs),
      size_(envs / groups.size()) {}

void DevicePolicy::act(Ids ids, const Results& latest, Columns actions, Columns extras) {
  read_from(latest);
  draw_and_clear(ids, latest);
  // The other envs are acted on too, with what they last saw, and their results dropped.
  for (size_t group = 0; group < groups_.size(); ++group) {
    stage(group * size_, size_);
    groups_[group].launch();
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    groups_[group].wait();
    unstage(group * size_, size_);
  }
  deliver(ids, latest, actions, extras);
}

void DevicePolicy::run(const Stretch& stretch) {
  const auto prepare = [&](Ids envs) {
    draw_and_clear(envs, stretch.latest);
    stage(envs[0], envs.size());
  };
  read_from(stretch.latest);
  for (size_t group = 0; !launched_ahead_ && group < groups_.size(); ++group) {
    for_each_tile(stretch, group, prepare);
    groups_[group].launch();
  }
  for (size_t step = 0; step < stretch.steps; ++step) {
    launched_ahead_ = stretch.goes_on || step + 1 < stretch.steps;
    for (size_t group = 0; group < groups_.size(); ++group) {
      groups_[group].wait();
      for_each_tile(stretch, group, [&](Ids envs) {
        unstage(envs[0], envs.size());
        deliver(envs, stretch.latest, stretch.actions, {});
        stretch.step(step, envs);
        if (launched_ahead_) prepare(envs);
      });
      if (launched_ahead_) groups_[group].launch();
    }
  }
}

void DevicePolicy::stage(size_t first, size_t count) const {
  const std::vector<Column>& pinned = groups_[first / size_].pinned;
  for (size_t slot = 0; slot < inputs_; ++slot) {
    const size_t bytes = pinned[slot].row_bytes;
    std::copy_n(wiring_.slots[slot] + first * bytes, count * bytes,
                pinned[slot].row(first % size_));
  }
}

void DevicePolicy::unstage(size_t first, size_t count) const {
  const std::vector<Column>& pinned = groups_[first / size_].pinned;
  for (size_t slot = inputs_; slot < pinned.size(); ++slot) {
    const size_t bytes = pinned[slot].row_bytes;
    std::copy_n(pinned[slot].row(first % size_), count * bytes,
                wiring_.slots[slot] + first * bytes);
  }
}

void DevicePolicy::for_each_tile(const Stretch& stretch, size_t group,
                                 const std::function<void(Ids)>& job) const {
  const Ids envs = stretch.envs.subspan(group * size_, size_);
  const size_t work = stretch.env_work / groups_.size() + size_ * kWorkPerRow;
  for_each_job((size_ + kTile - 1) / kTile, work, [&](size_t tile) {
    job(envs.subspan(tile * kTile, std::min(kTile, size_ - tile * kTile)));
  });
}

}  // namespace rlcore
