// Whole updates and whole policies.
#include <utility>

#include "bind/bind.h"
#include "collect/net_actor.h"
#include "kernels/dqn_step.h"
#include "kernels/ppo_step.h"
#include "kernels/sac_step.h"
#include "python/tensors.h"

namespace rlcore {
namespace {

void require(bool holds) {
  if (!holds) throw py::value_error("the nets' shapes do not fit together");
}

Leaf floats_of(const char* name, size_t width) {
  return {name, NPY_FLOAT32, {static_cast<npy_intp>(width)}};
}

Leaf integers(const char* name, int64_t start, size_t count) {
  return {
      name, NPY_INT64, {}, Leaf::Floats::kAny, {start}, {start + static_cast<int64_t>(count) - 1}};
}

// A copy, so that no other thread can put an index out of range once it has been checked.
std::vector<int64_t> indices(const Leaf& leaf, py::handle value, size_t rows) {
  std::vector<int64_t> copied(rows);
  leaf.write(value, static_cast<int64_t>(rows), reinterpret_cast<std::byte*>(copied.data()));
  return copied;
}

// Refuses a second thread while one is in an update, which releases the interpreter.
template <class Steps>
struct Guarded {
  struct Use {
    explicit Use(Guarded& guarded) : busy(guarded.busy) {
      if (std::exchange(busy, true))
        throw UsageError("the learner is being updated by another thread");
    }
    ~Use() { busy = false; }
    bool& busy;
  };

  Steps steps;
  py::object parts;
  bool busy = false;
};

// Returns the metrics of each minibatch of one pass, in the order given.
py::object ppo_epoch(Guarded<PpoSteps>& guarded, py::handle features, py::handle draw,
                     py::handle log_prob, py::handle advantage, py::handle target, py::handle order,
                     size_t batch_size) {
  const Guarded<PpoSteps>::Use use(guarded);
  PpoSteps& steps = guarded.steps;
  const size_t rows = py::len(features), outputs = steps.actor().outputs();
  if (rows == 0 || batch_size == 0) throw py::value_error("expected at least one row");
  const std::vector<int64_t> shuffled = indices(integers("order", 0, rows), order, rows);
  const auto choices = steps.is_gaussian() ? std::vector<int64_t>()
                                           : indices(integers("draw", 0, outputs), draw, rows);
  HeldColumns held;
  const auto column = [&](const char* name, py::handle value) {
    return rows_of<float>({name, NPY_FLOAT32}, value, rows, held);
  };
  const PpoSteps::Rollout rollout{
      rows_of<float>(floats_of("obs", steps.actor().inputs()), features, rows, held),
      choices.data(),
      steps.is_gaussian() ? rows_of<float>(floats_of("draw", outputs), draw, rows, held) : nullptr,
      column("log_prob", log_prob),
      column("advantage", advantage),
      column("target", target)};

  py::object metrics = floats_of("", 4).allocate(static_cast<int64_t>((rows - 1) / batch_size + 1));
  float* to = floats(metrics).data();
  Released released;
  for (std::span<const int64_t> rest = shuffled; !rest.empty(); to += 4) {
    const size_t count = std::min(batch_size, rest.size());
    std::ranges::copy(steps.step(rollout, rest.first(count)), to);
    rest = rest.subspan(count);
  }
  return metrics;
}

// Returns the loss, the mean value, and then each row's priority.
py::object dqn_step(Guarded<DqnSteps>& guarded, py::handle obs, py::handle action,
                    py::handle reward, py::handle next_obs, py::handle discount,
                    py::handle weight) {
  const Guarded<DqnSteps>::Use use(guarded);
  DqnSteps& steps = guarded.steps;
  const size_t rows = py::len(obs), inputs = steps.online().inputs();
  if (rows == 0) throw py::value_error("expected at least one row");
  const auto actions =
      indices(integers("action", steps.actions().start, steps.actions().count), action, rows);
  HeldColumns held;
  const auto column = [&](const char* name, py::handle value) {
    return rows_of<float>({name, NPY_FLOAT32}, value, rows, held);
  };
  const DqnSteps::Batch batch{rows,
                              rows_of<float>(floats_of("obs", inputs), obs, rows, held),
                              rows_of<float>(floats_of("next_obs", inputs), next_obs, rows, held),
                              actions.data(),
                              column("reward", reward),
                              column("discount", discount),
                              column("weight", weight)};
  py::object result = Leaf("", NPY_FLOAT32).allocate(static_cast<int64_t>(rows) + 2);
  float* to = floats(result).data();
  Released released;
  std::ranges::copy(steps.step(batch, to + 2), to);
  return result;
}

// Returns the four metrics, and then each row's priority.
py::object sac_step(Guarded<SacSteps>& guarded, py::handle obs, py::handle action,
                    py::handle reward, py::handle next_obs, py::handle discount, py::handle weight,
                    py::handle noise) {
  const Guarded<SacSteps>::Use use(guarded);
  SacSteps& steps = guarded.steps;
  const size_t rows = py::len(obs), size = steps.action_size();
  if (rows == 0) throw py::value_error("expected at least one row");
  HeldColumns held;
  const auto column = [&](const char* name, py::handle value) {
    return rows_of<float>({name, NPY_FLOAT32}, value, rows, held);
  };
  const auto table = [&](const char* name, py::handle value, size_t width) {
    return rows_of<float>(floats_of(name, width), value, rows, held);
  };
  const float* draws = floats(noise, 2 * rows * size).data();
  const SacSteps::Batch batch{rows,
                              table("obs", obs, steps.obs_size()),
                              table("next_obs", next_obs, steps.obs_size()),
                              table("action", action, size),
                              column("reward", reward),
                              column("discount", discount),
                              column("weight", weight),
                              draws,
                              draws + rows * size};
  py::object result = Leaf("", NPY_FLOAT32).allocate(static_cast<int64_t>(rows) + 4);
  float* to = floats(result).data();
  Released released;
  std::ranges::copy(steps.step(batch, to + 4), to);
  return result;
}

// `nets` is the actor, both critics and both targets; `arrays` the Box's centre and radius, and the
// log-temperature; `optimizers` the actor's and the critics'.
Guarded<SacSteps>* make_sac(const py::tuple& nets, py::object scaler, const py::tuple& arrays,
                            const py::tuple& optimizers, float tau) {
  const auto net = [&](size_t index) { return nets[index].cast<Holding<Net>&>().value; };
  const auto optimizer = [&](size_t index) -> Optimizer& {
    return optimizers[index].cast<Holding<Optimizer>&>().value;
  };
  const size_t size = floats(arrays[0]).size();
  SacSteps::Parts parts{net(0),
                        {net(1), net(2)},
                        {net(3), net(4)},
                        scaler.cast<Holding<Scaler>&>().value,
                        floats(arrays[0]),
                        floats(arrays[1], size),
                        floats(arrays[2], 1).data(),
                        tau};
  const Net& critic = parts.critics[0];
  require(parts.actor.inputs() == parts.scaler.width && parts.actor.outputs() == 2 * size &&
          critic.inputs() == parts.scaler.width + size && critic.outputs() == 1);
  for (size_t index : {2, 3, 4}) require(critic.same_shape(net(index)));
  return new Guarded<SacSteps>{{std::move(parts), optimizer(0), optimizer(1)},
                               py::make_tuple(nets, scaler, arrays, optimizers)};
}

// `arrays` is the centre, radius, low and high of a Box, then any log_std; or empty for choices.
Holding<PolicyDescription> describe(py::object net, py::object scaler, size_t obs_item_bytes,
                                    PolicyDescription::Head head, size_t actions, int64_t start,
                                    const py::tuple& arrays) {
  using Head = PolicyDescription::Head;
  PolicyDescription policy{net.cast<Holding<Net>&>().value,
                           scaler.cast<Holding<Scaler>&>().value,
                           obs_item_bytes,
                           head,
                           actions,
                           start};
  require(obs_item_bytes == 1 || obs_item_bytes == 4 || obs_item_bytes == 8);
  require(actions > 0 && policy.scaler.width == policy.net.inputs() &&
          policy.net.outputs() / (head == Head::kSquashed ? 2 : 1) >= actions);
  size_t index = 0;
  for (const float** place : {&policy.centre, &policy.radius, &policy.low, &policy.high}) {
    if (!policy.is_discrete()) *place = floats(arrays[index++], actions).data();
  }
  if (head == Head::kGaussian) policy.log_std = floats(arrays[index], actions).data();
  return {std::move(policy), py::make_tuple(net, scaler, arrays)};
}

}  // namespace

void bind_fused(py::module_& module) {
  py::class_<Guarded<PpoSteps>>(module, "PpoSteps")
      .def(py::init([](py::object actor, py::object critic, py::object log_std,
                       py::object optimizer, float clip, float value_weight, float entropy_weight) {
        const Net &acting = actor.cast<Holding<Net>&>().value,
                  &judging = critic.cast<Holding<Net>&>().value;
        require(acting.inputs() == judging.inputs() && judging.outputs() == 1);
        const auto deviations =
            log_std.is_none() ? std::span<float>() : floats(log_std, acting.outputs());
        return new Guarded<PpoSteps>{{acting,
                                      judging,
                                      deviations,
                                      optimizer.cast<Holding<Optimizer>&>().value,
                                      {clip, value_weight, entropy_weight}},
                                     py::make_tuple(actor, critic, log_std, optimizer)};
      }))
      .def("epoch", ppo_epoch);

  py::class_<Guarded<DqnSteps>>(module, "DqnSteps")
      .def(py::init([](py::object online, py::object target, py::object scaler,
                       py::object optimizer, int64_t start, size_t count, bool double_targets) {
        const Net &trained = online.cast<Holding<Net>&>().value,
                  &lagging = target.cast<Holding<Net>&>().value;
        const Scaler& statistics = scaler.cast<Holding<Scaler>&>().value;
        require(trained.same_shape(lagging) && statistics.width == trained.inputs() && count > 0 &&
                trained.outputs() - count <= 1);
        return new Guarded<DqnSteps>{{trained,
                                      lagging,
                                      statistics,
                                      optimizer.cast<Holding<Optimizer>&>().value,
                                      {start, count},
                                      double_targets},
                                     py::make_tuple(online, target, scaler, optimizer)};
      }))
      .def("step", dqn_step);

  py::class_<Guarded<SacSteps>>(module, "SacSteps").def(py::init(&make_sac)).def("step", sac_step);

  py::enum_<PolicyDescription::Head>(module, "Head")
      .value("CATEGORICAL", PolicyDescription::Head::kCategorical)
      .value("GREEDY", PolicyDescription::Head::kGreedy)
      .value("GAUSSIAN", PolicyDescription::Head::kGaussian)
      .value("SQUASHED", PolicyDescription::Head::kSquashed);
  py::class_<Holding<PolicyDescription>>(module, "PolicyDescription").def(py::init(&describe));
}

}  // namespace rlcore
