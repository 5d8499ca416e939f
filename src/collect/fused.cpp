// Collection in which a captured policy paces the native envs, on its own threads, for many steps.
// The results are those of the lockstep loop, bit for bit.
#include "base/waiting.h"
#include "collect/wired_policy.h"
#include "pool/native_pool.h"

namespace rlcore {
namespace {

// Between looks at Ctrl-C, and within what the outer caches hold.
constexpr size_t kRowsPerStretch = 1 << 15;
// In multiply-adds.
constexpr double kWorkPerNanosecond = 30;

}  // namespace

bool Collector::run_fused(Policy& any_policy, int64_t steps_per_env) {
  auto* policy = dynamic_cast<WiredPolicy*>(&any_policy);
  auto* pool = dynamic_cast<NativePool*>(&pool_);
  const size_t envs = pool_.shape().envs;
  if (!policy || !pool || policy->fills_extras() || pool->in_flight()) return false;
  // Tiles are too coarse to share slow envs evenly among threads.
  const double env_nanoseconds = pool->step_nanoseconds();
  if (env_nanoseconds > kSlowStepNanoseconds) return false;
  const auto env_work = static_cast<size_t>(envs * env_nanoseconds * kWorkPerNanosecond);
  // With no threads to gain from, it would only add a rollout.
  if (!policy->is_divisible() && !rollout_) return false;

  const size_t longest =
      std::min<size_t>(std::max<size_t>(kRowsPerStretch / envs, 1), steps_per_env);
  std::optional<RolloutStorage> scratch;
  RolloutStorage& rollout =
      rollout_ ? *rollout_ : scratch.emplace(pool_.shape(), recorded_, longest * envs);
  const Results shown = latest();
  for (auto left = static_cast<size_t>(steps_per_env); left > 0;) {
    host.check_interrupt();
    const size_t steps = std::min(left, longest);
    left -= steps;
    if (scratch) rollout.clear();
    const size_t first_row = rollout.extend(steps * envs);
    use_pool([&] {
      Released released;
      const double start = now();
      const auto take_step = [&](size_t step, Ids ids) {
        const size_t first = ids[0], row = first_row + step * envs + first;
        rollout.write_choice(row, ids, shown, actions_.columns(), recorded_);
        pool->step_range(first, ids.size(), actions_.columns(), shown);
        rollout.write_outcome(row, ids, shown);
      };
      policy->run({pool->all(), shown, actions_.columns(), steps, left > 0, env_work, take_step});
      // The envs are counted with the policy: timing them apart would cost more than they do.
      seconds_acting_ += now() - start;
      for (size_t row = first_row; row < rollout.rows(); row += envs) store_recorded(rollout, row);
    });
  }
  return true;
}

// Gives the statistics and the buffer one step of every env, from this row of the rollout on.
void Collector::store_recorded(const RolloutStorage& rollout, size_t row) {
  const auto at = [&](const Column& column, size_t index) {
    return Column{column.row(index), column.row_bytes};
  };
  const size_t next_row = row + pool_.shape().envs;
  const Columns fixed = rollout.columns(), shown = latest().all();
  const Column first = next_row < rollout.rows() ? at(fixed[RolloutStorage::kFirst], next_row)
                                                 : shown[Results::kFirst];
  std::vector<Column>& columns = recorded_step_;
  columns = {at(fixed[RolloutStorage::kReward], row),
             at(fixed[RolloutStorage::kTerminated], row),
             at(fixed[RolloutStorage::kTruncated], row),
             first,
             shown[Results::kRestarted],
             shown[Results::kReported]};
  const Columns obs = rollout.obs(), action = rollout.action();
  for (Columns group : {rollout.next_obs(), rollout.final_info(), rollout.next_obs(),
                        rollout.final_info(), obs, action}) {
    for (const Column& column : group) columns.push_back(at(column, row));
  }
  const Columns all = columns, chosen = all.last(obs.size() + action.size());
  store(pool_.all(), chosen.first(obs.size()), chosen.last(action.size()),
        Results(all.first(shown.size()), pool_.shape()));
}

}  // namespace rlcore
