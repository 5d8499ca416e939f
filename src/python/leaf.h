// One array of a space, and the checks that every value from Python passes on its way in.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/table.h"
#include "python/numpy.h"

namespace rlcore {

// A value that does not fit its leaf. The message names the field, what came and what was expected.
struct BadValue : std::invalid_argument {
  BadValue(const std::string& message, int64_t row) : std::invalid_argument(message), row(row) {}
  int64_t row;  // or -1 if the fault is not in one row
};

// Stands for a row count where a value has no leading axis.
inline constexpr int64_t kOneValue = -1;

class Leaf {
 public:
  enum class Floats { kAny, kNotNan, kFinite };

  // `low` and `high` bound an integer leaf, with one entry in all or one per element.
  Leaf(std::string name, int type, std::vector<npy_intp> shape = {}, Floats floats = Floats::kAny,
       std::vector<int64_t> low = {}, std::vector<int64_t> high = {});

  // One finite number, which may come as an array, list or tensor of one element.
  static Leaf number(std::string name, int type);

  size_t bytes() const { return bytes_; }

  // A new array of `rows` rows, uninitialised or else over `data`, which `owner` keeps alive.
  py::object allocate(int64_t rows, std::byte* data = nullptr, py::object owner = {}) const;
  py::object allocate_grid(int64_t rows, int64_t columns) const;
  // A copy of one row: a NumPy scalar if the shape is ().
  py::object element(const std::byte* row) const;

  // Converts and checks `value`, and writes it. After a BadValue, `to` holds rubbish.
  void write(py::handle value, int64_t rows, std::byte* to) const {
    if (rows != kOneValue || !shape_.empty() || !write_builtin(value.ptr(), to))
      write_any(value, rows, to);
  }
  // The checked `value` as a plain array: itself, if it already is one.
  py::object checked(py::handle value, int64_t rows) const;
  // Whether `checked` would pass these rows. Needs no GIL.
  bool accepts(const std::byte* data, size_t rows) const {
    return first_bad(data, rows * items_) == rows * items_;
  }
  // The data of `value`, which must be exactly what `allocate` would give.
  std::byte* writable(py::handle value, int64_t rows) const;

 private:
  bool is_choice() const { return type_ == NPY_INT64 && shape_.empty() && !low_.empty(); }

  // The Python bools, ints and floats that nearly every env returns. False leaves it to write_any.
  bool write_builtin(PyObject* value, std::byte* to) const {
    const auto put = [&](auto number) {
      std::memcpy(to, &number, sizeof(number));
      return true;
    };
    if (type_ == NPY_BOOL) return PyBool_Check(value) && put(value == Py_True);
    if (PyFloat_CheckExact(value)) {
      return type_ == NPY_FLOAT64 && std::isfinite(PyFloat_AS_DOUBLE(value)) &&
             put(PyFloat_AS_DOUBLE(value));
    }
    if (!PyLong_CheckExact(value)) return false;
    int overflow;
    const int64_t number = PyLong_AsLongAndOverflow(value, &overflow);
    if (overflow) return false;
    if (type_ == NPY_FLOAT64) return put(static_cast<double>(number));
    return is_choice() && number >= low_[0] && number <= high_[0] && put(number);
  }

  void write_any(py::handle value, int64_t rows, std::byte* to) const;
  py::object new_element(const std::byte* row) const;
  bool has_shape(PyArrayObject* array, int64_t rows) const;
  bool is_plain(py::handle value, int64_t rows) const;
  bool write_scalar(py::handle value, std::byte* to) const;
  void convert(py::handle value, int64_t rows, std::byte* to) const;
  template <class From>
  void narrow(const From* from, int64_t rows, std::byte* to) const;
  // The index of the first of `count` items that is out of bounds, or `count`.
  size_t first_bad(const std::byte* data, size_t count) const;
  void check(const std::byte* data, int64_t rows) const;
  [[noreturn]] void refuse(size_t element, int64_t rows, py::handle came,
                           const std::string& expected) const;
  std::string shape_text(int64_t rows) const;
  std::string type_text() const;

  std::string name_;
  int type_;
  std::vector<npy_intp> shape_;
  Floats floats_;
  bool squeezes_ = false;
  std::vector<int64_t> low_, high_;
  size_t items_ = 1, bytes_;
  mutable std::vector<py::object> choices_;  // the scalars of a small Discrete, each made once
};

// Distinct indices below `bound`, from a sequence of integers.
std::vector<int64_t> parse_ids(py::handle ids, size_t bound);

// A new one-dimensional array with these contents.
template <class T>
py::object to_array(std::span<const T> values, int type) {
  const auto size = static_cast<npy_intp>(values.size());
  py::object array = own(PyArray_SimpleNew(1, &size, type));
  std::ranges::copy(values, reinterpret_cast<T*>(data_of(array)));
  return array;
}

}  // namespace rlcore
