#include "python/buffer_binding.h"

#include <algorithm>
#include <deque>
#include <numeric>

namespace rlcore {
namespace {

template <class T>
T* values(py::handle array) {
  return array ? reinterpret_cast<T*>(data_of(array)) : nullptr;
}

std::vector<bool> mask(py::handle flags, size_t rows) {
  if (flags.is_none()) return std::vector<bool>(rows);
  const py::object array = scalar_leaves().restarted.checked(flags, static_cast<int64_t>(rows));
  return std::vector<bool>(values<bool>(array), values<bool>(array) + rows);
}

// Whether `test` holds for any array in a nest, or in a list of rows.
template <class Test>
bool any_array(py::handle nest, const Test& test) {
  PyObject* object = nest.ptr();
  if (PyArray_Check(object)) return test(as_array(nest));
  if (PyDict_Check(object)) {
    for (auto [key, part] : py::reinterpret_borrow<py::dict>(nest)) {
      if (any_array(part, test)) return true;
    }
  } else if (PyTuple_Check(object) || PyList_Check(object)) {
    for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(object); ++at) {
      if (any_array(py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(object, at)), test))
        return true;
    }
  } else if (!PyArray_IsAnyScalar(object) && py::hasattr(nest, "__array__")) {
    // A tensor may be a view of an array.
    return test(as_array(own(PyArray_FROM_O(object))));
  }
  return false;
}

// The addresses from an array's lowest byte to just past its highest.
std::pair<intptr_t, intptr_t> extent(PyArrayObject* array) {
  auto low = reinterpret_cast<intptr_t>(PyArray_DATA(array)), high = low + PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) == 0) return {0, 0};
    const intptr_t reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

bool share_memory(py::handle nest, py::handle other) {
  return any_array(nest, [&](PyArrayObject* array) {
    const auto mine = extent(array);
    return any_array(other, [&](PyArrayObject* candidate) {
      const auto theirs = extent(candidate);
      return mine.first < theirs.second && theirs.first < mine.second;
    });
  });
}

struct ReplayLeaves {
  Leaf real{"", NPY_FLOAT32}, flag{"", NPY_BOOL}, keys{"keys", NPY_INT64},
      priorities{"priorities", NPY_FLOAT64};
};

const ReplayLeaves& replay_leaves() {
  static const ReplayLeaves leaves;
  return leaves;
}

}  // namespace

// Transitions from Python, checked, and alive as long as this is.
struct BufferBinding::CheckedRows {
  Transitions view() const {
    return {.obs = obs.columns,
            .action = action.columns,
            .next_obs = next_obs.columns,
            .final_obs = next_obs.columns,
            .reward = values<double>(reward),
            .terminated = values<bool>(terminated),
            .truncated = values<bool>(truncated),
            .fields = Columns(extras.columns).first(fields),
            .state = Columns(extras.columns).subspan(fields),
            .priority = values<double>(priority),
            .obs_is_next_obs = std::ranges::equal(obs.columns, next_obs.columns, {}, &Column::data,
                                                  &Column::data)};
  }

  HeldColumns obs, action, next_obs, extras;
  size_t fields;
  py::object reward, terminated, truncated, priority;
};

// New arrays by name, with `rows` as their leading shape, or [rows, width] given a width.
class BufferBinding::Output {
 public:
  Output(const BufferBinding& binding, size_t rows, py::handle given = py::none())
      : binding_(binding), rows_(static_cast<int64_t>(rows)), given_(given) {}

  template <class T>
  T* array(const char* name, const Leaf& leaf, size_t width = 0) {
    const py::object made = make(leaf, width);
    arrays[key(name)] = made;
    return values<T>(made);
  }

  // Without a name, the layout is a dict whose entries go in under their own.
  Columns nest(const char* name, const Layout& layout, size_t width = 0, int64_t more_rows = 0) {
    if (layout.leaves().empty() && !name) return {};
    std::vector<Column>& columns = columns_.emplace_back();
    const py::object made = layout.build([&](const Leaf& leaf, size_t) {
      py::object array = make(leaf, width, more_rows);
      columns.push_back({data_of(array), leaf.bytes()});
      return array;
    });
    if (name) {
      arrays[key(name)] = made;
    } else if (PyDict_Update(arrays.ptr(), made.ptr()) < 0) {
      throw py::error_already_set();
    }
    return columns;
  }

  py::dict arrays;

 private:
  py::object make(const Leaf& leaf, size_t width, int64_t more_rows = 0) {
    py::object made = width ? leaf.allocate_grid(rows_, static_cast<int64_t>(width))
                            : leaf.allocate(rows_ + more_rows);
    if (given_.is_none()) return made;
    const py::object array =
        taken_ < py::len(given_) ? given_.cast<py::list>()[taken_++] : py::object(py::none());
    if (!PyArray_Check(array.ptr()) || !PyArray_ISCARRAY(as_array(array)) ||
        !PyArray_SAMESHAPE(as_array(array), as_array(made)) ||
        !PyArray_EquivArrTypes(as_array(array), as_array(made))) {
      throw py::value_error("out must be an earlier sample of this buffer, of the same size");
    }
    return array;
  }

  py::handle key(const char* name) const {
    py::object& cached = binding_.names_[name];
    if (!cached) cached = intern(name);
    return cached;
  }

  const BufferBinding& binding_;
  int64_t rows_;
  py::handle given_;
  size_t taken_ = 0;
  std::deque<std::vector<Column>> columns_;
};

BufferBinding::BufferBinding(Buffer& buffer, Layout obs, Layout next_obs, Layout action,
                             Layout fields, Layout state, py::handle initial_state)
    : buffer_(buffer),
      obs_(std::move(obs)),
      next_obs_(std::move(next_obs)),
      action_(std::move(action)),
      fields_(std::move(fields)),
      state_(std::move(state)),
      initial_state_(state_.row_bytes(), 1),
      all_(buffer.shape().streams) {
  const BufferShape& shape = buffer.shape();
  if (obs_.row_bytes() != shape.obs || next_obs_.row_bytes() != shape.obs ||
      action_.row_bytes() != shape.action || fields_.row_bytes() != shape.fields ||
      fields_.keys().size() != shape.fields.size() || state_.row_bytes() != shape.state) {
    throw py::value_error("the spaces do not match the buffer's rows");
  }
  state_.write(initial_state, initial_state_.columns(), 0);
  std::iota(all_.begin(), all_.end(), 0);
}

HeldColumns BufferBinding::extras(const py::dict& rows, const py::dict& constants, py::handle state,
                                  size_t count) const {
  HeldColumns held;
  for (size_t c = 0; c < fields_.leaves().size(); ++c) {
    const Leaf& leaf = fields_.leaves()[c];
    const py::object& name = fields_.keys()[c];
    if (rows.contains(name)) {
      held.add(leaf.checked(rows[name], static_cast<int64_t>(count)), leaf.bytes());
    } else {
      held.add(leaf.checked(constants[name], kOneValue), 0);
    }
  }
  if (state.is_none() || state_.leaves().empty()) {
    for (const Column& initial : initial_state_.columns())
      held.columns.push_back({initial.data, 0});
    return held;
  }
  const HeldColumns given = state_.checked(state, count);
  for (size_t c = 0; c < given.arrays.size(); ++c)
    held.add(given.arrays[c], given.columns[c].row_bytes);
  return held;
}

BufferBinding::CheckedRows BufferBinding::check(const py::tuple& steps, const py::dict& rows,
                                                const py::dict& constants, py::handle state,
                                                py::handle priorities, size_t count) const {
  const ScalarLeaves& scalars = scalar_leaves();
  const auto length = static_cast<int64_t>(count);
  try {
    return {obs_.checked(steps[0], count),
            action_.checked(steps[1], count),
            next_obs_.checked(steps[5], count),
            extras(rows, constants, state, count),
            fields_.leaves().size(),
            scalars.reward.checked(steps[2], length),
            scalars.terminated.checked(steps[3], length),
            scalars.truncated.checked(steps[4], length),
            priorities.is_none() ? py::object()
                                 : replay_leaves().priorities.checked(priorities, length)};
  } catch (const BadValue& error) {
    if (error.row < 0) throw;
    throw BadValue("row " + std::to_string(error.row) + ": " + error.what(), error.row);
  }
}

void BufferBinding::add(const py::tuple& steps, const py::dict& rows, const py::dict& constants,
                        py::handle state, py::handle priorities, py::handle chosen, py::handle cut,
                        py::handle lost, py::handle after) {
  if (!after.is_none() && share_memory(steps[0], after) && share_memory(steps[5], after)) {
    throw py::value_error(
        "obs shares memory with the step that followed it, as when step(out=) has written over "
        "it; copy obs before that step, or take turns between two Steps as out");
  }
  const std::vector<int64_t> subset =
      chosen.is_none() ? std::vector<int64_t>() : parse_ids(chosen, all_.size());
  const Ids ids = chosen.is_none() ? Ids(all_) : Ids(subset);
  const CheckedRows checked = check(steps, rows, constants, state, priorities, ids.size());
  if (cut.is_none() && lost.is_none())
    return buffer_.add(ids, Ids(all_).first(ids.size()), checked.view());

  const std::vector<bool> is_cut = mask(cut, ids.size()), is_lost = mask(lost, ids.size());
  std::vector<int64_t> truncated, kept_ids, kept_rows;
  for (size_t row = 0; row < ids.size(); ++row) {
    if (is_cut[row] || is_lost[row]) truncated.push_back(ids[row]);
    if (is_lost[row]) continue;
    kept_ids.push_back(ids[row]);
    kept_rows.push_back(static_cast<int64_t>(row));
  }
  buffer_.add(kept_ids, kept_rows, checked.view(), truncated);
}

void BufferBinding::add_episodes(const py::tuple& steps, const py::dict& rows,
                                 const py::dict& constants, py::handle state, py::handle priorities,
                                 size_t count) {
  buffer_.add_episodes(count, check(steps, rows, constants, state, priorities, count).view());
}

SampleRows BufferBinding::allocate(Output& output) const {
  const BufferShape& shape = buffer_.shape();
  const ReplayLeaves& leaves = replay_leaves();
  const size_t width = shape.sequences ? shape.burn_in + shape.length : 0;
  SampleRows rows{};
  rows.obs = output.nest("obs", obs_, shape.sequences ? width + 1 : 0);
  rows.action = output.nest("action", action_, width);
  rows.reward = output.array<float>("reward", leaves.real, width);
  if (!shape.sequences) rows.next_obs = output.nest("next_obs", obs_);
  rows.terminated = output.array<bool>("terminated", leaves.flag);
  rows.discount = output.array<float>("discount", leaves.real, width);
  rows.weight = output.array<float>("weight", leaves.real);
  rows.key = output.array<Serial>("key", leaves.keys);
  if (shape.sequences) {
    rows.length = output.array<int64_t>("length", leaves.keys);
    rows.burn_in = output.array<int64_t>("burn_in", leaves.keys);
    rows.next_index = output.array<int64_t>("next_index", leaves.keys, width);
    if (!shape.state.empty()) rows.state = output.nest("state", state_);
  }
  rows.fields = output.nest(nullptr, fields_, width);
  return rows;
}

SampleRows BufferBinding::allocate_steps(Output& output, bool with_obs) const {
  SampleRows rows{};
  if (with_obs) rows.obs = output.nest("obs", obs_);
  rows.action = output.nest("action", action_);
  rows.reward = output.array<float>("reward", replay_leaves().real);
  rows.terminated = output.array<bool>("terminated", replay_leaves().flag);
  rows.next_obs = output.nest("next_obs", obs_);
  rows.fields = output.nest(nullptr, fields_);
  return rows;
}

template <class Fill>
void BufferBinding::with_futures(py::dict& arrays, size_t count, double share, uint64_t seed,
                                 Fill fill) const {
  if (share == 0) return fill(nullptr);
  if (buffer_.shape().sequences) throw py::value_error("sequences cannot be relabelled");
  Output chosen(*this, count), steps(*this, count * buffer_.shape().n_step);
  Futures futures{.share = share,
                  .seed = seed,
                  .row = chosen.array<int64_t>("row", replay_leaves().keys),
                  .goal = chosen.nest("goal", obs_),
                  .length = chosen.array<int64_t>("length", replay_leaves().keys),
                  .steps = allocate_steps(steps, false)};
  fill(&futures);
  chosen.arrays["steps"] = steps.arrays;
  chosen.arrays["count"] = futures.count;
  arrays["futures"] = chosen.arrays;
}

py::dict BufferBinding::sample(size_t count, size_t recent, double beta, py::handle out,
                               double share) {
  Output output(*this, count, out);
  with_futures(output.arrays, count, share, 0, [&](Futures* futures) {
    buffer_.sample(count, recent, beta, allocate(output), futures);
  });
  return output.arrays;
}

std::pair<py::dict, size_t> BufferBinding::read(py::handle keys, double share, uint64_t seed) {
  const size_t count = py::len(keys);
  const py::object array = replay_leaves().keys.checked(keys, static_cast<int64_t>(count));
  Output output(*this, count);
  size_t found = 0;
  with_futures(output.arrays, count, share, seed, [&](Futures* futures) {
    found = buffer_.read({values<Serial>(array), count}, allocate(output), futures);
  });
  return {output.arrays, found};
}

py::object BufferBinding::read_chain(Serial start, size_t steps) {
  if (steps == 0 || steps > buffer_.shape().slots()) return py::none();
  Output output(*this, steps);
  bool terminated = false;
  SampleRows rows{};
  rows.obs = output.nest("obs", obs_, 0, 1);
  rows.action = output.nest("action", action_);
  rows.reward = output.array<float>("reward", replay_leaves().real);
  rows.fields = output.nest(nullptr, fields_);
  rows.terminated = &terminated;
  if (!buffer_.read_chain({start, steps, false}, rows)) return py::none();
  return py::make_tuple(output.arrays, terminated);
}

py::dict BufferBinding::read_steps(py::handle steps) {
  const size_t count = py::len(steps);
  const py::object array = replay_leaves().keys.checked(steps, static_cast<int64_t>(count));
  Output output(*this, count);
  buffer_.read_steps({values<Serial>(array), count}, allocate_steps(output, true));
  return output.arrays;
}

std::pair<py::dict, size_t> BufferBinding::read_newest(size_t count) {
  if (buffer_.shape().sequences) throw py::value_error("sequences are not single steps");
  Output output(*this, count);
  const size_t found = buffer_.read_newest(count, allocate_steps(output, true));
  return {output.arrays, found};
}

void BufferBinding::update_priorities(py::handle keys, py::handle priorities) {
  const size_t count = py::len(keys);
  const py::object key_array = replay_leaves().keys.checked(keys, static_cast<int64_t>(count));
  const py::object priority_array =
      replay_leaves().priorities.checked(priorities, static_cast<int64_t>(count));
  buffer_.update_priorities({values<Serial>(key_array), count},
                            {values<double>(priority_array), count});
}

}  // namespace rlcore
