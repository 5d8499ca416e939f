#include "bind/bind.h"
#include "python/buffer_binding.h"
#include "replay/priority.h"

namespace rlcore {
namespace {

constexpr size_t kLargestCount = INT32_MAX;
constexpr size_t kLargestRow = size_t{1} << 32;

// Refuses what would make any later size overflow, or any loop endless.
const BufferShape& sound(const BufferShape& shape) {
  bool holds =
      shape.stacked.size() == shape.obs.size() && shape.stride <= shape.length &&
      shape.burn_in <= kLargestCount &&
      (shape.sequences || (shape.length == 1 && shape.burn_in == 0 && shape.state.empty())) &&
      shape.beta_steps > 0 && (!shape.prioritized || shape.epsilon > 0);
  for (size_t count :
       {shape.capacity, shape.streams, shape.frames, shape.length, shape.stride, shape.n_step})
    holds &= count >= 1 && count <= kLargestCount;
  for (size_t field : shape.successor_fields) holds &= field < shape.fields.size();
  holds = holds && shape.slots() <= kLargestCount &&
          sum(shape.obs) + sum(shape.action) + sum(shape.fields) + sum(shape.state) < kLargestRow;
  if (!holds) throw py::value_error("a buffer has fewer than 2^31 slots, each of less than 4 GiB");
  return shape;
}

void bind_shape(py::module_& module) {
  py::class_<BufferShape>(module, "BufferShape")
      .def(py::init(
          [](const Layout& obs, const Layout& action, const Layout& fields, const Layout& state) {
            BufferShape shape;
            shape.obs = obs.row_bytes();
            shape.action = action.row_bytes();
            shape.fields = fields.row_bytes();
            shape.state = state.row_bytes();
            return shape;
          }))
      .def_readwrite("capacity", &BufferShape::capacity)
      .def_readwrite("streams", &BufferShape::streams)
      .def_readwrite("stacked", &BufferShape::stacked)
      .def_readwrite("frames", &BufferShape::frames)
      .def_readwrite("successor_fields", &BufferShape::successor_fields)
      .def_readwrite("sequences", &BufferShape::sequences)
      .def_readwrite("burn_in", &BufferShape::burn_in)
      .def_readwrite("length", &BufferShape::length)
      .def_readwrite("stride", &BufferShape::stride)
      .def_readwrite("n_step", &BufferShape::n_step)
      .def_readwrite("gamma", &BufferShape::gamma)
      .def_readwrite("prioritized", &BufferShape::prioritized)
      .def_readwrite("alpha", &BufferShape::alpha)
      .def_readwrite("epsilon", &BufferShape::epsilon)
      .def_readwrite("weigh_by_buffer", &BufferShape::weigh_by_buffer)
      .def_readwrite("beta_start", &BufferShape::beta_start)
      .def_readwrite("beta_end", &BufferShape::beta_end)
      .def_readwrite("beta_steps", &BufferShape::beta_steps)
      .def_readwrite("samples_per_insert", &BufferShape::samples_per_insert)
      .def_readwrite("warm_up", &BufferShape::warm_up)
      .def_readwrite("slack", &BufferShape::slack)
      .def_readwrite("timeout", &BufferShape::timeout)
      .def_property_readonly(
          "bytes_needed",
          [](const BufferShape& shape) { return Store::bytes_needed(sound(shape)); })
      .def_property_readonly("bytes_expected", [](const BufferShape& shape) {
        return Store::bytes_expected(sound(shape));
      });
}

// Calls visit(name, member) for each counter that a saved buffer has.
template <class Visit>
void each_counter(Counters& counters, Visit visit) {
  visit("oldest", counters.oldest);
  visit("end", counters.end);
  visit("seed", counters.seed);
  visit("draws", counters.draws);
  visit("added", counters.added);
  visit("sampled", counters.sampled);
  visit("interruptions", counters.interruptions);
  visit("dropped_updates", counters.dropped_updates);
  visit("largest_mass", counters.largest_mass);
  visit("states", counters.states);
}

// Calls `use` with views that are released afterwards, so that none can outlive the lock.
template <class Use>
void with_sections(const Store& store, Use use) {
  py::list views;
  for (std::span<std::byte> section : store.sections()) {
    static std::byte nothing;
    views.append(py::memoryview::from_memory(section.empty() ? &nothing : section.data(),
                                             static_cast<Py_ssize_t>(section.size())));
  }
  use(views);
  for (py::handle view : views) view.attr("release")();
}

void save(Buffer& buffer, py::handle write) {
  buffer.with_store([&](Store& store) {
    py::dict counters;
    each_counter(store.counters(), [&](const char* name, auto value) { counters[name] = value; });
    with_sections(store, [&](const py::list& views) { write(counters, views); });
  });
}

// After an error the buffer is empty.
void restore(Buffer& buffer, const py::dict& saved, py::handle read) {
  Counters counters{};
  each_counter(counters,
               [&]<class T>(const char* name, T& value) { value = saved[name].cast<T>(); });
  buffer.with_store([&](Store& store) {
    const Counters before = store.counters();
    try {
      store.wipe(before);
      store.prepare(counters);
      with_sections(store, read);
      store.accept();
    } catch (...) {
      store.wipe(before);
      throw;
    }
  });
}

}  // namespace

void bind_replay(py::module_& module) {
  bind_shape(module);
  module.attr("largest_priority") = kLargestPriority;
  py::class_<BufferCounts>(module, "BufferCounts")
      .def_readonly("size", &BufferCounts::size)
      .def_readonly("items", &BufferCounts::items)
      .def_readonly("added", &BufferCounts::added)
      .def_readonly("sampled", &BufferCounts::sampled)
      .def_readonly("interruptions", &BufferCounts::interruptions)
      .def_readonly("dropped_updates", &BufferCounts::dropped_updates)
      .def_readonly("total_mass", &BufferCounts::total_mass)
      .def_readonly("seed", &BufferCounts::seed);
  py::enum_<Store::Memory>(module, "Memory")
      .value("NEW", Store::Memory::kNew)
      .value("NEW_IN_FILE", Store::Memory::kNewInFile)
      .value("EXISTING", Store::Memory::kExisting);
  py::class_<Buffer>(module, "Buffer")
      .def(py::init(
          [](const BufferShape& shape, Store::Memory memory, int descriptor, uint64_t seed) {
            return std::make_unique<Buffer>(sound(shape), memory, descriptor, seed);
          }))
      .def_property_readonly("descriptor", &Buffer::descriptor)
      .def("counts", &Buffer::counts)
      .def("clear", &Buffer::clear)
      .def("truncate",
           [](Buffer& buffer, py::handle streams) {
             buffer.truncate(parse_ids(streams, buffer.shape().streams));
           })
      .def("draw", &Buffer::draw)
      .def("keys", [](Buffer& buffer) { return to_array<Serial>(buffer.keys(), NPY_INT64); })
      .def("steps", [](Buffer& buffer) { return to_array<Serial>(buffer.steps(), NPY_INT64); })
      .def("chains",
           [](Buffer& buffer) {
             py::list chains;
             for (const Chain& chain : buffer.chains())
               chains.append(py::make_tuple(chain.start, chain.steps, chain.whole));
             return chains;
           })
      .def("save", save)
      .def("restore", restore);
  py::class_<BufferBinding>(module, "BufferBinding")
      .def(py::init<Buffer&, Layout, Layout, Layout, Layout, Layout, py::handle>(),
           py::keep_alive<1, 2>())
      .def("add", &BufferBinding::add, py::arg(), py::arg(), py::arg(), py::arg(), py::arg(),
           py::arg(), py::arg(), py::arg(), py::arg("after") = py::none())
      .def("add_episodes", &BufferBinding::add_episodes)
      .def("sample", &BufferBinding::sample)
      .def("read", &BufferBinding::read)
      .def("read_chain", &BufferBinding::read_chain)
      .def("read_steps", &BufferBinding::read_steps)
      .def("read_newest", &BufferBinding::read_newest)
      .def("update_priorities", &BufferBinding::update_priorities);
}

}  // namespace rlcore
