#include <numeric>

#include "bind/bind.h"
#include "python/step_format.h"
#include "replay/buffer.h"

namespace rlcore {
namespace {

// Transitions from Python, checked, and alive as long as this is.
struct CheckedRows {
  Transitions view() const {
    return {obs.columns,
            action.columns,
            next_obs.columns,
            next_obs.columns,
            reinterpret_cast<double*>(data_of(reward)),
            reinterpret_cast<bool*>(data_of(terminated)),
            reinterpret_cast<bool*>(data_of(truncated))};
  }

  HeldColumns obs, action, next_obs;
  py::object reward, terminated, truncated;
};

// Checks what goes into a Buffer, and allocates what comes out.
class BufferPort {
 public:
  BufferPort(Buffer& buffer, Layout obs, Layout next_obs, Layout action)
      : buffer_(buffer),
        obs_(std::move(obs)),
        next_obs_(std::move(next_obs)),
        action_(std::move(action)),
        all_(buffer.shape().streams) {
    const BufferShape& shape = buffer.shape();
    if (obs_.row_bytes() != shape.obs || next_obs_.row_bytes() != shape.obs ||
        action_.row_bytes() != shape.action) {
      throw py::value_error("the spaces do not match the buffer's rows");
    }
    std::iota(all_.begin(), all_.end(), 0);
  }

  // `fields` is obs, action, reward, terminated, truncated and next_obs. Rows marked in `cut`
  // truncate their stream first, and those in `lost` do nothing else; either may be None.
  void add(const py::tuple& fields, py::handle chosen, py::handle cut, py::handle lost) {
    const std::vector<int64_t> subset =
        chosen.is_none() ? std::vector<int64_t>() : parse_ids(chosen, all_.size());
    const Ids ids = chosen.is_none() ? Ids(all_) : Ids(subset);
    const CheckedRows rows = check(fields, ids.size());
    if (cut.is_none() && lost.is_none())
      return buffer_.add(ids, Ids(all_).first(ids.size()), rows.view());

    const std::vector<bool> is_cut = mask(cut, ids.size()), is_lost = mask(lost, ids.size());
    std::vector<int64_t> truncated, kept_ids, kept_rows;
    for (size_t row = 0; row < ids.size(); ++row) {
      if (is_cut[row] || is_lost[row]) truncated.push_back(ids[row]);
      if (is_lost[row]) continue;
      kept_ids.push_back(ids[row]);
      kept_rows.push_back(static_cast<int64_t>(row));
    }
    buffer_.add(kept_ids, kept_rows, rows.view(), truncated);
  }

  void add_episode(const py::tuple& fields, size_t steps) {
    buffer_.add_episode(steps, check(fields, steps).view());
  }

  py::dict sample(size_t count, double beta) {
    static const Leaf kFloat("", NPY_FLOAT32), kFlag("", NPY_BOOL), kKey("", NPY_INT64);
    std::vector<Column> obs, action, next_obs;
    py::dict batch;
    const auto add = [&]<class T>(size_t name, const Leaf& leaf, T*& data) {
      const py::object array = leaf.allocate(static_cast<int64_t>(count));
      batch[names_[name]] = array;
      data = reinterpret_cast<T*>(data_of(array));
    };
    batch[names_[0]] = obs_.allocate(count, obs);
    batch[names_[1]] = action_.allocate(count, action);
    batch[names_[2]] = obs_.allocate(count, next_obs);
    SampleRows rows{obs, action, next_obs, nullptr, nullptr, nullptr, nullptr, nullptr};
    add(3, kFloat, rows.reward);
    add(4, kFlag, rows.terminated);
    add(5, kFloat, rows.discount);
    add(6, kFloat, rows.weight);
    add(7, kKey, rows.key);
    buffer_.sample(count, beta, rows);
    return batch;
  }

  void update_priorities(py::handle keys, py::handle priorities) {
    static const Leaf kKeys("keys", NPY_INT64), kPriorities("priorities", NPY_FLOAT64);
    const size_t count = py::len(keys);
    const py::object key_array = kKeys.checked(keys, static_cast<int64_t>(count));
    const py::object priority_array = kPriorities.checked(priorities, static_cast<int64_t>(count));
    buffer_.update_priorities({reinterpret_cast<Serial*>(data_of(key_array)), count},
                              {reinterpret_cast<double*>(data_of(priority_array)), count});
  }

 private:
  CheckedRows check(const py::tuple& fields, size_t rows) const {
    const ScalarLeaves& scalars = scalar_leaves();
    const auto count = static_cast<int64_t>(rows);
    try {
      return {obs_.checked(fields[0], rows),
              action_.checked(fields[1], rows),
              next_obs_.checked(fields[5], rows),
              scalars.reward.checked(fields[2], count),
              scalars.terminated.checked(fields[3], count),
              scalars.truncated.checked(fields[4], count)};
    } catch (const BadValue& error) {
      if (error.row < 0) throw;
      throw BadValue("row " + std::to_string(error.row) + ": " + error.what(), error.row);
    }
  }

  static std::vector<bool> mask(py::handle flags, size_t rows) {
    if (flags.is_none()) return std::vector<bool>(rows);
    const py::object array = scalar_leaves().restarted.checked(flags, static_cast<int64_t>(rows));
    const auto* set = reinterpret_cast<const bool*>(data_of(array));
    return std::vector<bool>(set, set + rows);
  }

  Buffer& buffer_;
  Layout obs_, next_obs_, action_;
  std::vector<int64_t> all_;
  std::array<py::object, 8> names_{intern("obs"),    intern("action"),     intern("next_obs"),
                                   intern("reward"), intern("terminated"), intern("discount"),
                                   intern("weight"), intern("key")};
};

}  // namespace

void bind_replay(py::module_& module) {
  py::class_<BufferShape>(module, "BufferShape")
      .def(py::init([](size_t capacity, size_t streams, const Layout& obs, const Layout& action) {
        if (capacity == 0 || streams == 0 || capacity > INT32_MAX || streams > INT32_MAX) {
          throw py::value_error("capacity is " + std::to_string(capacity) +
                                ", expected 1 to 2^31 - 1");
        }
        return BufferShape{capacity, streams, obs.row_bytes(), action.row_bytes()};
      }))
      .def_readwrite("n_step", &BufferShape::n_step)
      .def_readwrite("gamma", &BufferShape::gamma)
      .def_readwrite("prioritized", &BufferShape::prioritized)
      .def_readwrite("alpha", &BufferShape::alpha)
      .def_readwrite("epsilon", &BufferShape::epsilon)
      .def_readwrite("weigh_by_buffer", &BufferShape::weigh_by_buffer)
      .def_property_readonly("bytes_needed", &Buffer::bytes_needed);
  py::class_<BufferCounts>(module, "BufferCounts")
      .def_readonly("size", &BufferCounts::size)
      .def_readonly("added", &BufferCounts::added)
      .def_readonly("interruptions", &BufferCounts::interruptions)
      .def_readonly("dropped_updates", &BufferCounts::dropped_updates);
  py::class_<Buffer>(module, "Buffer")
      .def(py::init<BufferShape, uint64_t>())
      .def("counts", &Buffer::counts);
  py::class_<BufferPort>(module, "BufferPort")
      .def(py::init<Buffer&, Layout, Layout, Layout>(), py::keep_alive<1, 2>())
      .def("add", &BufferPort::add)
      .def("add_episode", &BufferPort::add_episode)
      .def("sample", &BufferPort::sample)
      .def("update_priorities", &BufferPort::update_priorities);
}

}  // namespace rlcore
