#include "pool/native_pool.h"

#include "base/random.h"
#include "bind/bind.h"
#include "envs/mujoco.h"
#include "python/step_format.h"

namespace rlcore {
namespace {

void require_size(size_t size, size_t expected) {
  if (size != expected)
    throw py::value_error("got " + std::to_string(size) + " values, expected " +
                          std::to_string(expected));
}

// A row per env of everything that changes as it steps.
struct Progress {
  explicit Progress(const NativeEnv& env)
      : state("state", NPY_FLOAT64, {static_cast<npy_intp>(env.state_size)},
              Leaf::Floats::kFinite) {}

  Leaf state, rng{"rng", NPY_UINT64, {4}},
      steps_left{"steps_left", NPY_INT32, {}, Leaf::Floats::kAny, {1}, {INT32_MAX}};
};

py::tuple snapshot(NativePool& pool) {
  const Progress form(pool.env());
  const auto envs = static_cast<int64_t>(pool.shape().envs);
  const py::object state = form.state.allocate(envs), rng = form.rng.allocate(envs),
                   steps_left = form.steps_left.allocate(envs);
  auto* variable = reinterpret_cast<double*>(data_of(state));
  for (int64_t env : pool.all()) {
    for (size_t v = 0; v < pool.env().state_size; ++v) *variable++ = pool.state(env, v);
    reinterpret_cast<Pcg64::Words*>(data_of(rng))[env] = pool.rng(env).words();
    reinterpret_cast<int32_t*>(data_of(steps_left))[env] = pool.steps_left(env);
  }
  const std::span<const uint8_t> objects(reinterpret_cast<uint8_t*>(pool.objects().data()),
                                         pool.objects().size());
  return py::make_tuple(state, rng, steps_left, to_array(objects, NPY_UINT8));
}

void restore(NativePool& pool, py::handle saved_state, py::handle saved_rng,
             py::handle saved_steps_left, py::handle saved_objects) {
  const Progress form(pool.env());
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
    for (size_t v = 0; v < pool.env().state_size; ++v) pool.state(env, v) = *variable++;
    pool.rng(env) = Pcg64(reinterpret_cast<const Pcg64::Words*>(data_of(rng))[env]);
    pool.steps_left(env) = reinterpret_cast<const int32_t*>(data_of(steps_left))[env];
  }
}

// Each part is a name, an offset, a count, and NumPy's kind and size in the record and the column.
using Parts = std::vector<std::tuple<std::string, size_t, size_t, char, size_t, char, size_t>>;

RecordLayout record_layout(size_t bytes, const Parts& parts) {
  RecordLayout layout{bytes, {}};
  for (const auto& [name, offset, count, kind, size, column_kind, column_size] : parts) {
    within(offset + count * size, bytes + 1);
    layout.parts.push_back({name, offset, count, {kind, size}, {column_kind, column_size}});
  }
  return layout;
}

template <class Function>
void read_address(Function& function, py::handle address) {
  function = reinterpret_cast<Function>(address.cast<uintptr_t>());
}

// `kind` is a NativeEnv of rlcore.envs.native.
std::shared_ptr<NativePool> make_pool(py::handle kind, const std::array<RecordLayout, 3>& records,
                                      std::shared_ptr<StepFormat> format,
                                      std::vector<int32_t> time_limits, size_t threads) {
  const auto values = [&](const char* name) {
    return py::list(kind.attr(name).attr("values")()).cast<std::vector<double>>();
  };
  NativeEnv env{};
  read_address(env.step, kind.attr("step"));
  read_address(env.reset, kind.attr("reset"));
  read_address(env.draw, kind.attr("draw"));
  env.state_size = kind.attr("state_size").cast<size_t>();
  env.object_bytes = kind.attr("object_bytes").cast<size_t>();
  env.picture_bytes = kind.attr("picture_bytes").cast<size_t>();
  env.step_nanoseconds = kind.attr("step_nanoseconds").cast<double>();
  env.tables = py::len(kind.attr("tables"));
  env.parameters = values("parameters");
  env.reset_options = values("reset_options");
  env.obs = records[0], env.action = records[1], env.info = records[2];
  if (!kind.attr("trusted").cast<bool>()) {
    env.accepts = [format](size_t leaf, const std::byte* rows, size_t count) {
      return format->obs().leaves()[leaf].accepts(rows, count);
    };
  }
  return std::make_shared<NativePool>(std::move(env), std::move(time_limits), threads);
}

void set_table(NativePool& pool, py::handle chosen, size_t index, py::object table) {
  TableView view{nullptr, {1, 1, 1, 1}};
  if (py::isinstance<mujoco::Task>(table)) {
    view.data = table.cast<const mujoco::Task*>();
  } else if (PyArray_Check(table.ptr()) && PyArray_ISCARRAY_RO(as_array(table))) {
    view.data = data_of(table);
    std::copy_n(PyArray_DIMS(as_array(table)), within(PyArray_NDIM(as_array(table)), 5),
                view.shape);
  } else {
    throw py::type_error("a table must be a contiguous array");
  }
  pool.set_table(parse_ids(chosen, pool.shape().envs), within(index, pool.env().tables), view,
                 std::make_shared<py::object>(std::move(table)));
}

std::span<std::byte> object_of(NativePool& pool, size_t env) {
  const size_t bytes = pool.env().object_bytes;
  return pool.objects().subspan(within(env, pool.shape().envs) * bytes, bytes);
}

}  // namespace

void bind_native_pool(py::module_& module) {
  module.attr("slow_step_nanoseconds") = kSlowStepNanoseconds;
  py::class_<RecordLayout>(module, "RecordLayout").def(py::init(&record_layout));
  py::class_<NativePool, Pool, std::shared_ptr<NativePool>>(module, "NativePool")
      .def(py::init(&make_pool))
      .def(
          "reset",
          [](NativePool& pool, py::handle chosen, const std::vector<std::optional<uint64_t>>& seeds,
             const std::vector<double>& options) {
            const auto ids = parse_ids(chosen, pool.shape().envs);
            require_size(seeds.size(), ids.size());
            require_size(options.size(), pool.env().reset_options.size());
            for (size_t k = 0; k < ids.size(); ++k) {
              if (seeds[k]) pool.seed(ids[k], seeded_generator(*seeds[k]));
            }
            pool.reset(ids, options);
          })
      .def("snapshot", snapshot)
      .def("restore", restore)
      .def("state",
           [](NativePool& pool, size_t env) {
             std::vector<double> state(pool.env().state_size);
             for (size_t v = 0; v < state.size(); ++v)
               state[v] = pool.state(within(env, pool.shape().envs), v);
             return to_array<double>(state, NPY_FLOAT64);
           })
      .def("set_state",
           [](NativePool& pool, size_t env, const std::vector<double>& state) {
             require_size(state.size(), pool.env().state_size);
             for (size_t v = 0; v < state.size(); ++v)
               pool.state(within(env, pool.shape().envs), v) = state[v];
           })
      .def("object",
           [](NativePool& pool, size_t env) {
             return to_array<std::byte>(object_of(pool, env), NPY_UINT8);
           })
      .def("set_object",
           [](NativePool& pool, size_t env, const std::string& bytes) {
             require_size(bytes.size(), pool.env().object_bytes);
             std::memcpy(object_of(pool, env).data(), bytes.data(), bytes.size());
           })
      .def("parameter",
           [](NativePool& pool, size_t env, size_t index) {
             return pool.parameter(within(env, pool.shape().envs),
                                   within(index, pool.env().parameters.size()));
           })
      .def(
          "set_parameter",
          [](NativePool& pool, py::handle chosen, size_t index, const std::vector<double>& values) {
            const auto ids = parse_ids(chosen, pool.shape().envs);
            require_size(values.size(), ids.size());
            pool.set_parameter(ids, within(index, pool.env().parameters.size()), values);
          })
      .def("set_table", set_table)
      .def("draw",
           [](NativePool& pool, size_t env) {
             if (!pool.env().draw) throw py::value_error("the env draws nothing");
             std::vector<uint8_t> picture(pool.env().picture_bytes);
             pool.draw(within(env, pool.shape().envs), picture);
             return to_array<uint8_t>(picture, NPY_UINT8);
           })
      .def("keep_last_pictures", &NativePool::keep_last_pictures)
      .def("last_picture", [](NativePool& pool, size_t env) {
        pool.keep_last_pictures();
        return to_array<uint8_t>(pool.last_picture(within(env, pool.shape().envs)), NPY_UINT8);
      });
}

}  // namespace rlcore
