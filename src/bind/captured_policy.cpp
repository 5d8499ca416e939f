#include "bind/captured_policy.h"

#include "collect/program_policy.h"

namespace rlcore {
namespace {

size_t bytes_of(py::handle array) { return array.attr("nbytes").cast<size_t>(); }

// `runner` is a program, or a list of (pinned arrays, launch, wait).
CapturedPolicy build(py::handle runner, py::list arrays, size_t inputs, CapturedPolicy::Places seen,
                     std::vector<size_t> action, decltype(CapturedPolicy::recorded) recorded,
                     decltype(CapturedPolicy::draws) draws, decltype(CapturedPolicy::memory) memory,
                     CapturedPolicy::Places stored, CapturedPolicy::Places stored_seen) {
  CapturedPolicy policy{nullptr, {},       py::list(), arrays, inputs, seen,
                        action,  recorded, draws,      memory, stored, stored_seen};
  if (!PyList_Check(runner.ptr())) {
    policy.binding = &runner.cast<ProgramBinding&>();
    return policy;
  }
  const size_t count = py::len(runner), envs = py::len(arrays[0]);
  if (count == 0 || envs == 0 || envs % count != 0 || inputs > arrays.size())
    throw py::value_error("expected groups of one size");
  using Call = std::function<void()>;
  for (py::handle given : runner) {
    // pybind11's wrappers take the GIL for each call.
    const auto [pinned, launch, wait] = given.cast<std::tuple<py::list, Call, Call>>();
    policy.groups.push_back({{}, launch, wait});
    for (size_t at = 0; at < arrays.size(); ++at) {
      const size_t bytes = bytes_of(arrays[at]);
      policy.groups.back().pinned.push_back(
          {checked_data(pinned[at], bytes / count), bytes / envs});
      policy.pinned.append(pinned[at]);
    }
  }
  return policy;
}

}  // namespace

std::unique_ptr<WiredPolicy> CapturedPolicy::policy(const StepFormat& format, Columns seen_now,
                                                    Columns extras, Noise* noise, py::handle state,
                                                    py::handle initial) const {
  const size_t envs = format.shape().envs, first = binding ? binding->first_input() : 0;
  if (py::len(arrays[0]) != envs) throw py::value_error("expected a row for each env");
  WiredPolicy::Wiring wiring;
  if (binding) {
    wiring.slots = binding->slots(arrays);
  } else {
    for (py::handle array : arrays) wiring.slots.push_back(checked_data(array, bytes_of(array)));
  }
  const auto column = [&](size_t array) {
    const auto bytes = static_cast<size_t>(PyArray_NBYTES(as_array(arrays[array])));
    return Column{wiring.slots.at(first + array), bytes / envs};
  };
  const auto require_fit = [](size_t bytes, Columns columns, size_t index) {
    if (index >= columns.size() || columns[index].row_bytes != bytes)
      throw py::value_error("the policy's arrays do not match the pool's or the buffer's");
  };
  for (const auto& [array, index] : seen) {
    require_fit(column(array).row_bytes, seen_now, index);
    wiring.seen.emplace_back(first + array, index);
  }
  std::vector<size_t> action_bytes;
  for (size_t array : action)
    action_bytes.push_back(wiring.action.emplace_back(column(array)).row_bytes);
  if (format.shape().action != action_bytes)
    throw py::value_error("the policy's actions do not match the pool's");
  wiring.accepts = [&layout = format.action()](size_t leaf, const std::byte* data, size_t rows) {
    return layout.leaves()[leaf].accepts(data, rows);
  };
  for (const auto& [name, array] : recorded) wiring.recorded.push_back(column(array));
  if (draws) {
    wiring.noise = noise;
    wiring.draws = column(draws->first);
    wiring.uniform_draws = draws->second;
  }
  if (memory) {
    const size_t bytes = bytes_of(arrays[memory->first]);
    wiring.slots[first + memory->first] = checked_data(state, bytes);
    wiring.memory = {column(memory->first),
                     {checked_data(initial, bytes), bytes / envs},
                     column(memory->second)};
  }
  for (const auto& [extra, array] : stored) {
    require_fit(column(array).row_bytes, extras, extra);
    wiring.stored.emplace_back(extra, column(array));
  }
  for (const auto& [extra, index] : stored_seen) {
    require_fit(index < seen_now.size() ? seen_now[index].row_bytes : 0, extras, extra);
    wiring.stored_seen.emplace_back(extra, index);
  }
  if (binding) return std::make_unique<ProgramPolicy>(binding->program(), std::move(wiring), envs);
  return std::make_unique<DevicePolicy>(groups, inputs, std::move(wiring), envs);
}

void bind_captured_policy(py::module_& module) {
  py::class_<CapturedPolicy>(module, "CapturedPolicy")
      .def(py::init(&build), "runner"_a, "arrays"_a, py::kw_only(), "inputs"_a, "seen"_a,
           "action"_a, "recorded"_a, "draws"_a, "memory"_a, "stored"_a, "stored_seen"_a,
           py::keep_alive<1, 2>());
}

}  // namespace rlcore
