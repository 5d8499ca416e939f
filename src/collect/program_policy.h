// A policy that is captured for the CPU's executor, and so acts without Python.
#pragma once

#include "collect/wired_policy.h"
#include "compute/program.h"

namespace rlcore {

// The program has a row for every env, and no row depends on another. Its last phase is one region,
// and the earlier ones read only weights.
class ProgramPolicy : public WiredPolicy {
 public:
  ProgramPolicy(const Program& program, Wiring wiring, size_t envs);

  void act(Ids ids, const Results& latest, Columns actions, Columns extras) override;
  bool is_divisible() const override { return region_.tiles() > 1; }
  // Each thread takes its tiles of envs through all the steps.
  void run(const Stretch& stretch) override;

 private:
  size_t work_per_step() const { return program_.phase(program_.phases() - 1).work; }
  // For envs of one tile. Any thread may call it, for tiles of its own.
  void act_on_tile(Ids envs, const Results& latest, Columns actions, Columns extras) const;

  const Program& program_;
  const Region& region_;
  size_t tile_;
  std::vector<int64_t> sorted_;
  std::vector<Ids> by_tile_;
};

}  // namespace rlcore
