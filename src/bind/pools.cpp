#include "base/random.h"
#include "bind/bind.h"
#include "envs/builtin.h"
#include "pool/native_pool.h"
#include "python/python_pools.h"
#include "python/stepper.h"

namespace rlcore {
namespace {

py::dict defaults(List<Setting> settings) {
  py::dict named;
  for (const Setting& setting : settings) named[setting.name] = setting.value;
  return named;
}

size_t within(size_t index, size_t bound) {
  if (index >= bound) throw py::index_error("index " + std::to_string(index) + " is out of range");
  return index;
}

void require_size(size_t size, size_t expected) {
  if (size != expected)
    throw py::value_error("got " + std::to_string(size) + " values, expected " +
                          std::to_string(expected));
}

template <List<float> EnvType::* kMember>
py::object bounds(const EnvType& type) {
  return to_array<float>({(type.*kMember).items, (type.*kMember).count}, NPY_FLOAT32);
}

void bind_env_types(py::module_& module) {
  py::class_<EnvType>(module, "EnvType")
      .def_readonly("id", &EnvType::id)
      .def_readonly("time_limit", &EnvType::time_limit)
      .def_readonly("state_size", &EnvType::state_size)
      .def_readonly("discrete_actions", &EnvType::discrete_actions)
      .def_readonly("object_bytes", &EnvType::object_bytes)
      .def_readonly("obs_is_uint8", &EnvType::obs_is_uint8)
      .def_property_readonly("obs_bytes", obs_bytes)
      .def_property_readonly("obs_shape",
                             [](const EnvType& type) {
                               return std::vector(type.obs_shape.begin(), type.obs_shape.end());
                             })
      .def_property_readonly("obs_low", bounds<&EnvType::obs_low>)
      .def_property_readonly("obs_high", bounds<&EnvType::obs_high>)
      .def_property_readonly("action_low", bounds<&EnvType::action_low>)
      .def_property_readonly("action_high", bounds<&EnvType::action_high>)
      .def_static(
          "at", [](uintptr_t address) { return reinterpret_cast<const EnvType*>(address); },
          py::return_value_policy::reference)
      .def_property_readonly("parameters",
                             [](const EnvType& type) { return defaults(type.parameters); })
      .def_property_readonly("reset_options",
                             [](const EnvType& type) { return defaults(type.reset_options); });
  py::dict types;
  for (const EnvType& type : builtin_envs())
    types[type.id] = py::cast(&type, py::return_value_policy::reference);
  module.attr("builtin_envs") = types;
  module.attr("env_interface_version") = kInterfaceVersion;
}

// A row per env of everything that changes as it steps.
struct Progress {
  explicit Progress(const EnvType& type)
      : state("state", NPY_FLOAT64, {static_cast<npy_intp>(type.state_size)},
              Leaf::Floats::kFinite) {}

  Leaf state, rng{"rng", NPY_UINT64, {4}},
      steps_left{"steps_left", NPY_INT32, {}, Leaf::Floats::kAny, {1}, {INT32_MAX}};
};

py::tuple snapshot(NativePool& pool) {
  const Progress form(pool.type());
  const auto envs = static_cast<int64_t>(pool.shape().envs);
  const py::object state = form.state.allocate(envs), rng = form.rng.allocate(envs),
                   steps_left = form.steps_left.allocate(envs);
  auto* variable = reinterpret_cast<double*>(data_of(state));
  for (int64_t env : pool.all()) {
    for (size_t v = 0; v < pool.type().state_size; ++v) *variable++ = pool.state(env, v);
    reinterpret_cast<Pcg64::Words*>(data_of(rng))[env] = pool.rng(env).words();
    reinterpret_cast<int32_t*>(data_of(steps_left))[env] = pool.steps_left(env);
  }
  const std::span<const uint8_t> objects(reinterpret_cast<uint8_t*>(pool.objects().data()),
                                         pool.objects().size());
  return py::make_tuple(state, rng, steps_left, to_array(objects, NPY_UINT8));
}

void restore(NativePool& pool, py::handle saved_state, py::handle saved_rng,
             py::handle saved_steps_left, py::handle saved_objects) {
  const Progress form(pool.type());
  const auto envs = static_cast<int64_t>(pool.shape().envs);
  const py::object state = form.state.checked(saved_state, envs),
                   rng = form.rng.checked(saved_rng, envs),
                   steps_left = form.steps_left.checked(saved_steps_left, envs);
  if (const auto objects = pool.objects(); !objects.empty()) {
    const py::object bytes =
        Leaf("objects", NPY_UINT8).checked(saved_objects, static_cast<int64_t>(objects.size()));
    std::memcpy(objects.data(), data_of(bytes), objects.size());
  }
  const auto* variable = reinterpret_cast<const double*>(data_of(state));
  for (int64_t env : pool.all()) {
    for (size_t v = 0; v < pool.type().state_size; ++v) pool.state(env, v) = *variable++;
    pool.rng(env) = Pcg64(reinterpret_cast<const Pcg64::Words*>(data_of(rng))[env]);
    pool.steps_left(env) = reinterpret_cast<const int32_t*>(data_of(steps_left))[env];
  }
}

void bind_native_pool(py::module_& module) {
  py::class_<NativePool, Pool, std::shared_ptr<NativePool>>(module, "NativePool")
      .def(py::init<const EnvType&, std::vector<int32_t>, size_t>())
      .def(
          "reset",
          [](NativePool& pool, py::handle chosen, const std::vector<std::optional<uint64_t>>& seeds,
             const std::vector<double>& options) {
            const auto ids = parse_ids(chosen, pool.shape().envs);
            require_size(seeds.size(), ids.size());
            require_size(options.size(), pool.type().reset_options.size());
            for (size_t k = 0; k < ids.size(); ++k) {
              if (seeds[k]) pool.rng(ids[k]) = seeded_generator(*seeds[k]);
            }
            pool.reset(ids, options);
          })
      .def("snapshot", snapshot)
      .def("restore", restore)
      .def("state",
           [](NativePool& pool, size_t env) {
             std::vector<double> state(pool.type().state_size);
             for (size_t v = 0; v < state.size(); ++v)
               state[v] = pool.state(within(env, pool.shape().envs), v);
             return to_array<double>(state, NPY_FLOAT64);
           })
      .def("set_state",
           [](NativePool& pool, size_t env, const std::vector<double>& state) {
             require_size(state.size(), pool.type().state_size);
             for (size_t v = 0; v < state.size(); ++v)
               pool.state(within(env, pool.shape().envs), v) = state[v];
           })
      .def("parameter",
           [](NativePool& pool, size_t env, size_t index) {
             return pool.parameter(within(env, pool.shape().envs),
                                   within(index, pool.type().parameters.size()));
           })
      .def("set_parameter", [](NativePool& pool, py::handle chosen, size_t index,
                               const std::vector<double>& values) {
        const auto ids = parse_ids(chosen, pool.shape().envs);
        require_size(values.size(), ids.size());
        pool.set_parameter(ids, within(index, pool.type().parameters.size()), values);
      });
}

}  // namespace

void bind_pools(py::module_& module) {
  bind_env_types(module);
  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def_property_readonly("steps_subsets", &Pool::steps_subsets)
      .def("reported",
           [](const Pool& pool, size_t env) {
             const ReportedEpisode episode =
                 pool.outputs().reported()[within(env, pool.shape().envs)];
             return std::pair(episode.total_reward, episode.length);
           })
      .def("settle",
           [](Pool& pool, py::handle ids) { pool.settle(parse_ids(ids, pool.shape().envs)); })
      .def("exclusively", [](Pool& pool, py::handle action) {
        const Pool::Use use(pool);
        return action();
      });
  bind_native_pool(module);
  py::class_<InProcessPool, Pool, std::shared_ptr<InProcessPool>>(module, "InProcessPool")
      .def(py::init<const py::list&, std::shared_ptr<StepFormat>>(), "envs"_a,
           "format"_a.none(false))
      .def("reset", &InProcessPool::reset);
  py::class_<BatchedPool, Pool, std::shared_ptr<BatchedPool>>(module, "BatchedPool")
      .def(py::init<py::object, std::shared_ptr<StepFormat>>(), "step"_a, "format"_a.none(false))
      .def("show", &BatchedPool::show);
  py::class_<Stepper>(module, "Stepper")
      .def(py::init<std::shared_ptr<Pool>, std::shared_ptr<StepFormat>>(), "pool"_a.none(false),
           "format"_a.none(false))
      .def("step", &Stepper::step)
      .def("send", &Stepper::send)
      .def("receive", &Stepper::receive)
      .def("reset", &Stepper::reset);
}

}  // namespace rlcore
