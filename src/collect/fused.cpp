// Collection in which each thread runs both the policy and its own native envs for many steps. The
// results are those of the lockstep loop, bit for bit.
#include "base/waiting.h"
#include "collect/program_policy.h"
#include "compute/parallel.h"
#include "pool/native_pool.h"

namespace rlcore {
namespace {

// Between looks at Ctrl-C, and within what the outer caches hold.
constexpr size_t kRowsPerStretch = 1 << 15;

}  // namespace

bool Collector::run_fused(Actor& any_actor, int64_t steps_per_env) {
  auto* actor = dynamic_cast<ProgramActor*>(&any_actor);
  auto* pool = dynamic_cast<NativePool*>(&pool_);
  const size_t envs = pool_.shape().envs;
  if (!actor || !pool || actor->fills_extras() || pool->in_flight()) return false;
  const size_t tile = actor->tile(), tiles = (envs + tile - 1) / tile;
  // With no threads to gain from, it would only add a tape.
  if (tiles == 1 && !tape_) return false;

  const size_t longest =
      std::min<size_t>(std::max<size_t>(kRowsPerStretch / envs, 1), steps_per_env);
  std::optional<Tape> scratch;
  Tape& tape = tape_ ? *tape_ : scratch.emplace(pool_.shape(), recorded_, longest * envs);
  const Results shown = latest();
  actor->read_from(shown);
  for (auto left = static_cast<size_t>(steps_per_env); left > 0;) {
    host.check_interrupt();
    const size_t steps = std::min(left, longest);
    left -= steps;
    if (scratch) tape.clear();
    const size_t first_row = tape.extend(steps * envs);
    use_pool([&] {
      Released released;
      const double start = now();
      for_each_job(tiles, steps * actor->work_per_step(), [&](size_t job) {
        const size_t first = job * tile;
        const Ids ids = pool->all().subspan(first, std::min(tile, envs - first));
        for (size_t row = first_row + first; row < tape.rows(); row += envs) {
          actor->act_on_tile(ids, shown, actions_.columns(), {});
          tape.write_choice(row, ids, shown, actions_.columns(), recorded_);
          pool->step_block(first, ids.size(), actions_.columns(), shown);
          tape.write_outcome(row, ids, shown);
        }
      });
      // The envs are counted with the policy: timing them apart would cost more than they do.
      seconds_acting_ += now() - start;
      for (size_t row = first_row; row < tape.rows(); row += envs) store_taped(tape, row);
    });
  }
  return true;
}

// Gives the tally and the buffer one step of every env, from this row of the tape on.
void Collector::store_taped(const Tape& tape, size_t row) {
  const auto at = [&](const Column& column, size_t index) {
    return Column{column.row(index), column.row_bytes};
  };
  const size_t next_row = row + pool_.shape().envs;
  const Columns fixed = tape.columns(), shown = latest().all();
  const Column first =
      next_row < tape.rows() ? at(fixed[Tape::kFirst], next_row) : shown[Results::kFirst];
  const Column obs = at(tape.obs()[0], row), action = at(tape.action()[0], row),
               next_obs = at(tape.next_obs()[0], row);
  const Column after[] = {at(fixed[Tape::kReward], row),
                          at(fixed[Tape::kTerminated], row),
                          at(fixed[Tape::kTruncated], row),
                          first,
                          shown[Results::kRestarted],
                          shown[Results::kReported],
                          next_obs,
                          next_obs};
  store(pool_.all(), {&obs, 1}, {&action, 1}, Results(after, pool_.shape()));
}

}  // namespace rlcore
