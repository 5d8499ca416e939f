// A captured policy, which acts without Python.
#pragma once

#include <optional>

#include "base/noise.h"
#include "collect/collector.h"
#include "compute/program.h"

namespace rlcore {

// An action that the env's space does not hold. It is in the policy's own `actions`.
struct BadAction {
  int64_t env;
};

// For one run, during which the weights must not change. The program has a row for every env, and
// no row depends on another. Its last phase is one region, and the earlier ones read only weights.
class ProgramPolicy : public Policy {
 public:
  // The columns are the memory of the program's slots, with a row for every env.
  struct Wiring {
    std::vector<std::byte*> slots;
    // Pairs of a slot and the column of Results::seen that it reads.
    std::vector<std::pair<size_t, size_t>> seen;
    std::vector<Column> action, recorded;
    // Whether these rows of that leaf of `action` are all within the space.
    std::function<bool(size_t, const std::byte*, size_t)> accepts;

    Noise* noise = nullptr;
    // Each env's float32 draws: first the uniform ones, then the normal ones.
    Column draws{};
    size_t uniform_draws = 0;

    struct Memory {
      Column state, initial, next;
    };
    std::optional<Memory> memory;

    // Pairs of one of the buffer's extras and what fills it: a column of the program, or of
    // Results::seen.
    std::vector<std::pair<size_t, Column>> stored;
    std::vector<std::pair<size_t, size_t>> stored_seen;
  };

  ProgramPolicy(const Program& program, Wiring wiring, size_t envs);

  void act(Ids ids, const Results& latest, Columns actions, Columns extras) override;
  Columns recorded() const override { return wiring_.recorded; }
  Columns actions() const { return wiring_.action; }

  // Envs are acted on in tiles of this many.
  size_t tile() const { return tile_; }
  size_t work_per_step() const { return program_.phase(program_.phases() - 1).work; }
  bool fills_extras() const { return !wiring_.stored.empty() || !wiring_.stored_seen.empty(); }
  // Must come before `act_on_tile`, and again whenever `latest` has moved.
  void read_from(const Results& latest);
  // For envs of one tile. Any thread may call it, for tiles of its own.
  void act_on_tile(Ids envs, const Results& latest, Columns actions, Columns extras) const;

 private:
  const Program& program_;
  const Region& region_;
  Wiring wiring_;
  size_t tile_;
  std::vector<int64_t> sorted_;
  std::vector<Ids> by_tile_;
};

}  // namespace rlcore
