#include "bind/compute.h"

#include <cstdlib>

#include "base/host.h"
#include "compute/parallel.h"
#include "python/layout.h"

namespace rlcore {
namespace {

// In multiply-adds: some 50 microseconds, and some 10 milliseconds.
constexpr size_t kWorthReleasing = 1 << 21, kBetweenInterrupts = 1 << 28;

template <class T>
T item(py::handle tuple, size_t index) {
  return py::handle(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(index))).cast<T>();
}

// Fills the start of `to`, and gives the count.
uint32_t read_axes(py::handle numbers, int32_t (&to)[kMaxAxes]) {
  uint32_t count = 0;
  for (py::handle number : numbers) {
    if (count == kMaxAxes) throw py::value_error("an instruction has too many axes");
    to[count++] = number.cast<int32_t>();
  }
  return count;
}

Operand to_operand(py::handle given) {
  if (given.is_none()) return {};
  Operand operand{.offset = item<int64_t>(given, 2),
                  .tile_step = item<int64_t>(given, 3),
                  .shard_step = item<int64_t>(given, 4),
                  .slot = item<int32_t>(given, 0),
                  .type = static_cast<Type>(item<uint8_t>(given, 1))};
  read_axes(item<py::handle>(given, 5), operand.strides);
  return operand;
}

Instruction to_instruction(py::handle given) {
  Instruction in;
  in.axes = read_axes(item<py::handle>(given, 1), in.sizes);
  for (py::handle operand : item<py::handle>(given, 2)) {
    if (in.operand_count == kMaxOperands) throw py::value_error("too many operands");
    in.operands[in.operand_count++] = to_operand(operand);
  }
  in.kernel =
      find_kernel(item<std::string>(given, 0).c_str(), in.operands[0].type, in.operands[1].type);
  in.tiled = item<bool>(given, 3);
  in.padded = item<bool>(given, 4);
  in.clears_padding = item<bool>(given, 5);
  in.accumulate = static_cast<Accumulate>(item<uint8_t>(given, 6));
  in.epilogue = static_cast<Epilogue>(item<uint8_t>(given, 7));
  std::tie(in.indexed_operand, in.indexed_size, in.indexed_stride) =
      item<std::tuple<int64_t, int64_t, int64_t>>(given, 8);
  return in;
}

Region to_region(py::handle given) {
  Region region{item<int64_t>(given, 0), item<int64_t>(given, 1), item<int64_t>(given, 2), {}, {}};
  for (py::handle each : item<py::handle>(given, 3))
    region.instructions.push_back(to_instruction(each));
  // pybind11's wrapper takes the GIL for the call.
  region.callback = item<std::function<void()>>(given, 4);
  return region;
}

// The structure, dtypes and shapes of arrays nested in dicts and tuples.
class Signature {
 public:
  explicit Signature(py::handle nest) {
    if (PyDict_CheckExact(nest.ptr())) {
      type_ = &PyDict_Type;
      for (const auto& [key, part] : nest.cast<py::dict>())
        parts_.emplace_back(part).key_ = py::reinterpret_borrow<py::object>(key);
    } else if (PyTuple_CheckExact(nest.ptr())) {
      type_ = &PyTuple_Type;
      for (py::handle part : nest) parts_.emplace_back(part);
    } else if (PyArray_CheckExact(nest.ptr())) {
      type_ = &PyArray_Type;
      PyArrayObject* array = as_array(nest);
      number_ = PyArray_TYPE(array);
      shape_.assign(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
    } else if (!nest.is_none()) {
      throw py::type_error("expected arrays or None, in dicts and tuples");
    }
  }

  // The arrays of a nest that has this signature, if they are contiguous and writable; else None.
  py::object match(py::handle nest) const {
    py::list found;
    return collect(nest.ptr(), found) ? py::object(found) : py::none();
  }

 private:
  bool collect(PyObject* nest, py::list& found) const {
    if (!type_) return nest == Py_None;
    if (Py_TYPE(nest) != type_) return false;
    if (type_ == &PyArray_Type) {
      PyArrayObject* array = as_array(nest);
      found.append(nest);
      return PyArray_TYPE(array) == number_ && PyArray_ISCARRAY(array) &&
             std::ranges::equal(shape_, std::span(PyArray_DIMS(array), PyArray_NDIM(array)));
    }
    if (static_cast<size_t>(PyObject_Size(nest)) != parts_.size()) return false;
    Py_ssize_t position = 0;
    for (const Signature& part : parts_) {
      PyObject *key = nullptr, *value = nullptr;
      if (type_ == &PyTuple_Type) {
        value = PyTuple_GET_ITEM(nest, position++);
      } else if (PyDict_Next(nest, &position, &key, &value); key != part.key_.ptr()) {
        if (!part.key_.equal(py::handle(key))) return false;
      }
      if (!part.collect(value, found)) return false;
    }
    return true;
  }

  PyTypeObject* type_ = nullptr;
  py::object key_;
  std::vector<Signature> parts_;
  int number_ = 0;
  std::vector<npy_intp> shape_;
};

}  // namespace

std::byte* checked_data(py::handle array, size_t bytes) {
  if (!PyArray_Check(array.ptr()) || !PyArray_ISCARRAY(as_array(array)) ||
      static_cast<size_t>(PyArray_NBYTES(as_array(array))) != bytes) {
    throw py::value_error("a program was given an array of the wrong size or layout");
  }
  return data_of(array);
}

ProgramBinding::ProgramBinding(const py::list& phases, size_t scratch_bytes, py::list fixed,
                               const std::vector<size_t>& input_bytes, const py::list& outputs)
    : fixed_(std::move(fixed)), slots_{nullptr} {
  std::vector<size_t> bytes{scratch_bytes};
  for (py::handle array : fixed_) {
    bytes.push_back(array.attr("nbytes").cast<size_t>());
    slots_.push_back(checked_data(array, bytes.back()));
  }
  bytes.insert(bytes.end(), input_bytes.begin(), input_bytes.end());
  for (py::handle output : outputs) {
    outputs_.push_back({item<py::object>(output, 0), item<std::vector<npy_intp>>(output, 1)});
    if (!PyArray_DescrCheck(outputs_.back().dtype.ptr())) throw py::type_error("expected a dtype");
    bytes.push_back(outputs_.back().dtype.attr("itemsize").cast<size_t>());
    for (npy_intp size : outputs_.back().shape) bytes.back() *= size;
  }
  slots_.resize(bytes.size());
  std::vector<Phase> built;
  for (py::handle phase : phases) {
    built.push_back({{}, item<size_t>(phase, 0)});
    for (py::handle region : item<py::handle>(phase, 1))
      built.back().regions.push_back(to_region(region));
  }
  program_.emplace(std::move(built), std::move(bytes));
}

std::vector<std::byte*> ProgramBinding::slots(const py::list& arrays) const {
  if (first_input() + arrays.size() != slots_.size()) throw py::value_error("expected every slot");
  std::vector<std::byte*> slots = slots_;
  size_t slot = first_input();
  for (py::handle array : arrays) {
    if (!array.is_none()) slots[slot] = checked_data(array, program_->slot_bytes(slot));
    ++slot;
  }
  return slots;
}

std::unique_lock<std::mutex> ProgramBinding::claim() {
  std::unique_lock lock(in_use_, std::try_to_lock);
  if (!lock) {
    Released released;
    lock.lock();
  }
  return lock;
}

py::list ProgramBinding::run(const py::list& inputs, std::optional<size_t> repeats) {
  const size_t first_output = slots_.size() - outputs_.size(), times = repeats.value_or(1);
  if (first_input() + inputs.size() != first_output || (repeats && inputs.empty()))
    throw py::value_error("expected an array for each input");
  std::vector<std::byte*> slots = slots_;
  size_t slot = first_input();
  for (py::handle array : inputs) {
    slots[slot] =
        checked_data(array, program_->slot_bytes(slot) * (slot + 1 == first_output ? times : 1));
    ++slot;
  }
  py::list results(outputs_.size());
  std::vector<npy_intp> shape;
  for (const Output& output : outputs_) {
    shape.assign(repeats.has_value(), static_cast<npy_intp>(times));
    shape.insert(shape.end(), output.shape.begin(), output.shape.end());
    auto* dtype = reinterpret_cast<PyArray_Descr*>(output.dtype.inc_ref().ptr());
    const py::object array =
        own(PyArray_Empty(static_cast<int>(shape.size()), shape.data(), dtype, 0));
    results[slot - first_output] = array;
    slots[slot++] = data_of(array);
  }

  const auto lock = claim();
  Released released(times * program_->work() > kWorthReleasing);
  for (size_t done = 0, unchecked = 0; done < times; ++done) {
    program_->run(slots, 0, program_->phases());
    for (slot = first_output - 1; repeats && slot < slots.size(); ++slot)
      slots[slot] += program_->slot_bytes(slot);
    if (repeats && (unchecked += program_->work() + 100'000) > kBetweenInterrupts)
      unchecked = 0, host.check_interrupt();
  }
  return results;
}

void bind_compute(py::module_& module) {
  module.def("set_kernel_threads", set_kernel_threads);
  module.def("exchange_own_kernel_threads", exchange_own_kernel_threads);
  module.def("kernel_threads", kernel_threads);
  module.def("check_rows", [](const Layout& layout, py::handle value, size_t rows) {
    layout.checked(value, rows);
  });
  module.def("burn", burn);
  module.def("getenv", [](const char* name) -> const char* { return std::getenv(name); });
  module.attr("has_bf16") = find_kernel("multiply_bf16", Type::kF32, Type::kF32).run != nullptr;
  py::class_<Signature>(module, "Signature")
      .def(py::init<py::handle>())
      .def("match", &Signature::match);
  py::class_<ProgramBinding>(module, "Program")
      .def(py::init<const py::list&, size_t, py::list, const std::vector<size_t>&,
                    const py::list&>())
      .def("run", &ProgramBinding::run);
}

}  // namespace rlcore
