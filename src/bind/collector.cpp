#include "collect/collector.h"

#include "bind/captured_policy.h"
#include "python/buffer_binding.h"
#include "python/stepper.h"

namespace rlcore {
namespace {

class PythonPolicy : public Policy {
 public:
  // `policy` maps observations to actions or, if it `takes_step`, a Step to actions, the fields
  // that it has for the buffer, and the state that it acted from. Other fields come from
  // `constants`.
  PythonPolicy(py::handle policy, bool takes_step, py::dict constants, const StepFormat& format,
               const BufferBinding* buffer)
      : policy_(policy),
        takes_step_(takes_step),
        constants_(std::move(constants)),
        format_(format),
        buffer_(buffer) {}

  // The policy gets copies, so nothing that it does to them reaches storage.
  void act(Ids ids, const Results& latest, Columns actions, Columns extras) override {
    py::object action, fields = no_fields_, state = py::none();
    if (takes_step_) {
      const py::tuple result = call(policy_, format_.gather(latest, ids));
      action = result[0], fields = result[1], state = result[2];
    } else {
      action = call(policy_, format_.obs().gather(latest.obs(), ids));
    }
    scatter_rows(actions, format_.checked_actions(action, ids).columns, ids);
    if (extras.empty()) return;
    const HeldColumns held = buffer_->extras(fields, constants_, state, ids.size());
    for (size_t k = 0; k < ids.size(); ++k) copy_row(extras, ids[k], held.columns, k);
  }

 private:
  py::handle policy_;
  bool takes_step_;
  py::dict constants_, no_fields_;
  const StepFormat& format_;
  const BufferBinding* buffer_;
};

// An array that takes over the memory.
py::object adopt(const Leaf& leaf, size_t rows, RolloutStorage::Memory memory) {
  std::byte* data = memory.get();
  const py::capsule owner(memory.release(), [](void* kept) { std::free(kept); });
  return leaf.allocate(static_cast<int64_t>(rows), data, owner);
}

py::dict to_arrays(RolloutStorage& rollout, const StepFormat& format,
                   const CapturedPolicy* policy) {
  const ScalarLeaves& scalars = scalar_leaves();
  size_t column = 0;
  const auto next = [&](const Leaf& leaf, size_t = 0) {
    return adopt(leaf, rollout.rows(), rollout.release(column++));
  };
  py::dict arrays;
  arrays["env"] = next(Leaf("env", NPY_INT64));
  arrays["reward"] = next(scalars.reward);
  arrays["terminated"] = next(scalars.terminated);
  arrays["truncated"] = next(scalars.truncated);
  arrays["restarted"] = next(scalars.restarted);
  arrays["first"] = next(scalars.first);
  arrays["obs"] = format.obs().build(next);
  arrays["action"] = format.action().build(next);
  arrays["next_obs"] = format.obs().build(next);
  arrays["info"] = format.info().build(next);
  arrays["final_info"] = format.info().build(next);
  if (!policy) return arrays;
  for (const auto& [name, index] : policy->recorded) {
    PyArrayObject* like = as_array(policy->arrays[index]);
    arrays[py::str(name)] = next(Leaf(
        "", PyArray_TYPE(like), {PyArray_DIMS(like) + 1, PyArray_DIMS(like) + PyArray_NDIM(like)}));
  }
  return arrays;
}

class CollectorBinding {
 public:
  CollectorBinding(Stepper& envs, BufferBinding* buffer, py::handle streams, size_t wait_num,
                   bool overlap, bool envs_report)
      : format_(envs.format()),
        buffer_(buffer),
        collector_(
            envs.pool(), buffer ? &buffer->buffer() : nullptr,
            buffer ? parse_ids(streams, buffer->buffer().shape().streams) : std::vector<int64_t>(),
            {wait_num, overlap}, envs_report) {}

  Collector& collector() { return collector_; }
  void adopt_envs(py::handle ids) { collector_.adopt(parse_ids(ids, format_.shape().envs)); }

  py::object mid_episode() const {
    std::vector<int64_t> ids;
    for (size_t env = 0; env < format_.shape().envs; ++env) {
      if (!collector_.latest().first()[env]) ids.push_back(static_cast<int64_t>(env));
    }
    return to_array<int64_t>(ids, NPY_INT64);
  }

  // The latest Step, and the return and length so far of each env's episode.
  py::tuple snapshot() {
    std::vector<double> returns;
    std::vector<int64_t> lengths;
    for (const ReportedEpisode& episode : collector_.episodes().running()) {
      returns.push_back(episode.total_reward);
      lengths.push_back(episode.length);
    }
    return py::make_tuple(format_.gather(collector_.latest(), format_.all()),
                          to_array<double>(returns, NPY_FLOAT64),
                          to_array<int64_t>(lengths, NPY_INT64));
  }

  void resume(py::handle step, const std::vector<double>& returns,
              const std::vector<int64_t>& lengths) {
    const auto running = collector_.episodes().running();
    if (returns.size() != running.size() || lengths.size() != running.size())
      throw py::value_error("expected one episode per env");
    std::vector<Column> columns;
    const py::object checked = format_.reuse(step, format_.all(), columns);
    collector_.latest().copy_from(Results(columns, format_.shape()), format_.all());
    for (size_t env = 0; env < running.size(); ++env) running[env] = {returns[env], lengths[env]};
    collector_.resume();
  }

  // `policy` may be a tuple of a CapturedPolicy, its noise, and the envs' state and initial state.
  // With `rollout_rows`, which need only be an estimate, the result has the transitions too.
  py::dict run(py::handle policy, bool takes_step, py::dict constants, std::optional<int64_t> steps,
               std::optional<int64_t> steps_per_env, std::optional<std::vector<int64_t>> episodes,
               bool heed_reports, std::optional<size_t> rollout_rows) {
    if (running_) throw UsageError("the collector is already running");
    const size_t envs = format_.shape().envs;
    Limits limits{steps.value_or(kUnlimited), steps_per_env.value_or(kUnlimited),
                  episodes.value_or(std::vector(envs, kUnlimited)), heed_reports};
    if (limits.episodes.size() != envs) throw py::value_error("expected one quota per env");
    const CapturedPolicy* captured_policy = nullptr;
    std::unique_lock<std::mutex> claimed;
    std::unique_ptr<Policy> chosen;
    if (PyTuple_Check(policy.ptr())) {
      const auto [captured, noise, state, initial] =
          policy.cast<std::tuple<const CapturedPolicy*, Noise*, py::handle, py::handle>>();
      captured_policy = captured;
      if (captured->binding) claimed = captured->binding->claim();
      if (!collector_.extras().empty()) {
        const HeldColumns held = buffer_->extras(py::dict(), constants, py::none(), envs);
        for (size_t env = 0; env < envs; ++env) copy_row(collector_.extras(), env, held.columns, 0);
      }
      chosen = captured->policy(format_, collector_.latest().seen(), collector_.extras(), noise,
                                state, initial);
    } else {
      chosen = std::make_unique<PythonPolicy>(policy, takes_step, std::move(constants), format_,
                                              buffer_);
    }
    std::optional<RolloutStorage> rollout;
    if (rollout_rows) rollout.emplace(format_.shape(), chosen->recorded(), *rollout_rows);

    py::dict result;
    try {
      running_ = true;
      const std::unique_ptr<bool, void (*)(bool*)> clear(&running_,
                                                         [](bool* flag) { *flag = false; });
      result["steps"] = collector_.run(*chosen, std::move(limits), rollout ? &*rollout : nullptr);
    } catch (const BadAction& bad) {
      // For the error that any policy's action gets.
      const Columns actions = static_cast<WiredPolicy&>(*chosen).actions();
      const Ids env(&bad.env, 1);
      format_.checked_actions(format_.action().gather(actions, env), env);
      throw;
    }
    const EpisodeStatistics::Finished& finished = collector_.episodes().finished();
    result["policy_seconds"] = collector_.seconds_acting();
    result["envs"] = to_array<int64_t>(finished.envs, NPY_INT64);
    result["returns"] = to_array<double>(finished.returns, NPY_FLOAT64);
    result["lengths"] = to_array<int64_t>(finished.lengths, NPY_INT64);
    result["info"] = format_.info().build([&](const Leaf& leaf, size_t index) {
      py::object array = leaf.allocate(static_cast<int64_t>(finished.envs.size()));
      std::ranges::copy(finished.final_info[index], data_of(array));
      return array;
    });
    if (rollout) result["rollout"] = to_arrays(*rollout, format_, captured_policy);
    return result;
  }

 private:
  const StepFormat& format_;
  const BufferBinding* buffer_;
  Collector collector_;
  bool running_ = false;
};

}  // namespace

void bind_collector(py::module_& module) {
  bind_captured_policy(module);
  py::class_<CollectorBinding>(module, "Collector")
      .def(py::init<Stepper&, BufferBinding*, py::handle, size_t, bool, bool>(),
           py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def_property_readonly(
          "in_step_with_pool",
          [](CollectorBinding& binding) { return binding.collector().in_step_with_pool(); })
      .def_property_readonly(
          "envs_report",
          [](CollectorBinding& binding) { return binding.collector().episodes().envs_report(); })
      .def("drain", [](CollectorBinding& binding) { binding.collector().drain(); })
      .def("fill_from_final_info",
           [](CollectorBinding& binding, Collector::SuccessorFields fields) {
             binding.collector().fill_from_final_info(std::move(fields));
           })
      .def("snapshot", &CollectorBinding::snapshot)
      .def("resume", &CollectorBinding::resume)
      .def("adopt", &CollectorBinding::adopt_envs)
      .def("mid_episode", &CollectorBinding::mid_episode)
      .def("run", &CollectorBinding::run, "policy"_a, "takes_step"_a, "constants"_a, py::kw_only(),
           "steps"_a = py::none(), "steps_per_env"_a = py::none(), "episodes"_a = py::none(),
           "heed_reports"_a = true, "rollout_rows"_a = py::none());
}

}  // namespace rlcore
