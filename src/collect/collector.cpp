#include "collect/collector.h"

#include <algorithm>

#include "base/waiting.h"

namespace rlcore {

namespace {

std::vector<size_t> extra_rows(const Buffer* buffer) {
  if (!buffer) return {};
  std::vector<size_t> rows = buffer->shape().fields;
  for (size_t bytes : buffer->shape().state) rows.push_back(bytes);
  return rows;
}

}  // namespace

Collector::Collector(Pool& pool, Buffer* buffer, std::vector<int64_t> streams, Pacing pacing,
                     bool envs_report)
    : pool_(pool),
      buffer_(buffer),
      streams_(std::move(streams)),
      pacing_(pacing),
      latest_(pool.shape().result_rows(), pool.shape().envs),
      incoming_(pool.shape().result_rows(), pool.shape().envs),
      actions_(pool.shape().action, pool.shape().envs),
      extras_(extra_rows(buffer), pool.shape().envs),
      episodes_(pool.shape(), envs_report),
      steps_left_(pool.shape().envs),
      newest_(pool.shape().envs, -1) {
  const PoolShape& shape = pool.shape();
  if (buffer && (buffer->shape().obs != shape.obs || buffer->shape().action != shape.action ||
                 streams_.size() != shape.envs)) {
    throw std::invalid_argument("the buffer's rows do not match the pool's");
  }
}

void Collector::adopt(Ids ids) {
  use_pool([&] {
    if (buffer_) {
      cut_.clear();
      for (int64_t env : ids) cut_.push_back(streams_[env]);
      buffer_->truncate(cut_);
    }
    copy_rows(latest_.columns(), pool_.outputs().all(), ids);
    for (int64_t env : ids) episodes_.restart(env);
  });
}

void Collector::fill_from_final_info(SuccessorFields fields) {
  for (const auto& [field, info] : fields) {
    if (!buffer_ || buffer_->shape().fields.at(field) != pool_.shape().info.at(info))
      throw std::invalid_argument("the buffer's fields do not match the pool's info");
  }
  successor_fields_ = std::move(fields);
}

void Collector::drain() {
  rollout_ = nullptr;
  if (pool_.in_flight())
    use_pool([&] { record_received(pool_.receive(pool_.in_flight(), kForever)); });
}

int64_t Collector::run(Policy& policy, Limits limits, RolloutStorage* rollout) {
  if (!in_step_with_pool()) throw UsageError("the collector has not taken over the pool's envs");
  const bool only_steps =
      limits.steps == kUnlimited &&
      std::ranges::all_of(limits.episodes, [](int64_t quota) { return quota == kUnlimited; });
  episodes_.begin(std::move(limits.episodes), limits.heed_reports);
  std::ranges::fill(steps_left_, limits.steps_per_env);
  steps_ = 0;
  seconds_acting_ = 0;
  rollout_ = rollout;
  recorded_ = policy.recorded();
  if (pacing_.overlap) {
    run_in_halves(policy);
  } else if (pacing_.wait_num > 0) {
    run_as_ready(policy, limits.steps);
  } else if (!only_steps || !run_fused(policy, limits.steps_per_env)) {
    run_in_lockstep(policy, limits.steps);
  }
  return steps_;
}

void Collector::list_ready(std::vector<int64_t>& ids, size_t first, size_t stride) const {
  ids.clear();
  for (size_t env = first; env < pool_.shape().envs; env += stride) {
    if (wants(env) && !pool_.in_flight(env)) ids.push_back(static_cast<int64_t>(env));
  }
}

void Collector::run_in_lockstep(Policy& policy, int64_t steps) {
  std::vector<int64_t> ready;
  while (steps_ < steps) {
    list_ready(ready, 0, 1);
    if (ready.empty()) return;
    const Ids ids = pool_.steps_subsets() ? Ids(ready) : pool_.all();
    act(policy, ids);
    use_pool([&] {
      const Results after(incoming_.columns(), pool_.shape());
      pool_.step(ids, actions_.columns(), after);
      record(ids, after);
      if (ids.size() == pool_.shape().envs) {
        std::swap(latest_, incoming_);
      } else {
        latest().copy_from(after, ids);
      }
    });
  }
}

void Collector::run_as_ready(Policy& policy, int64_t steps) {
  std::vector<int64_t> ready;
  while (steps_ < steps) {
    list_ready(ready, 0, 1);
    send(policy, ready);
    if (!pool_.in_flight()) return;
    use_pool([&] { record_received(pool_.receive(pacing_.wait_num, kForever)); });
  }
}

void Collector::run_in_halves(Policy& policy) {
  // Even and odd, so that every worker has work in both halves.
  std::vector<int64_t> halves[2];
  for (size_t turn = 0, empty_turns = 0; empty_turns < 2; turn ^= 1) {
    std::vector<int64_t>& half = halves[turn];
    use_pool([&] {
      pool_.receive(half);
      record_received(half);
    });
    list_ready(half, turn, 2);
    send(policy, half);
    empty_turns = half.empty() ? empty_turns + 1 : 0;
  }
}

void Collector::act(Policy& policy, Ids ids) {
  host.check_interrupt();
  const double start = now();
  policy.act(ids, latest(), actions_.columns(), extras_.columns());
  seconds_acting_ += now() - start;
  if (!in_step_with_pool())
    throw UsageError("the pool was stepped or reset while its collector was running");
}

void Collector::send(Policy& policy, Ids ids) {
  if (ids.empty()) return;
  act(policy, ids);
  use_pool([&] { pool_.send(ids, actions_.columns()); });
}

void Collector::record_received(Ids ids) {
  record(ids, pool_.outputs());
  latest().copy_from(pool_.outputs(), ids);
}

void Collector::record(Ids ids, const Results& after) {
  if (rollout_) {
    if (!pool_.writes_every_final()) after.complete(ids);
    const size_t row = rollout_->extend(ids.size());
    rollout_->write_choice(row, ids, latest(), actions_.columns(), recorded_);
    rollout_->write_outcome(row, ids, after);
  }
  store(ids, latest().obs(), actions_.columns(), after);
}

void Collector::store(Ids ids, Columns obs, Columns actions, const Results& after) {
  if (buffer_) {
    for (auto* list : {&kept_, &kept_streams_, &cut_}) list->clear();
    for (int64_t env : ids) {
      if (after.restarted()[env]) {
        cut_.push_back(streams_[env]);
      } else {
        kept_.push_back(env);
        kept_streams_.push_back(streams_[env]);
      }
    }
    for (const auto& [field, info] : successor_fields_) {
      for (int64_t env : kept_) {
        const Columns successor = after.first()[env] ? after.final_info() : after.info();
        copy_row(extras().subspan(field, 1), env, successor.subspan(info, 1), env);
      }
    }
    const size_t fields = buffer_->shape().fields.size();
    const Transitions rows{.obs = obs,
                           .action = actions,
                           .next_obs = after.obs(),
                           .final_obs = after.final_obs(),
                           .reward = after.reward(),
                           .terminated = after.terminated(),
                           .truncated = after.truncated(),
                           .fields = extras_.columns().first(fields),
                           .state = extras_.columns().subspan(fields),
                           .follows = newest_.data()};
    buffer_->add(kept_streams_, kept_, rows, cut_);
  }

  episodes_.record(ids, after);
  for (int64_t env : ids) --steps_left_[env];
  steps_ += static_cast<int64_t>(ids.size());
}

}  // namespace rlcore
