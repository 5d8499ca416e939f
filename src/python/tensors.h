// NumPy views of torch's tensors, which kernels read and write in place.
#pragma once

#include <optional>

#include "python/layout.h"

namespace rlcore {

// A kernel's description, with the arrays that it points into.
template <class T>
struct Holding {
  T value;
  py::object arrays;
};

// All of an array that must be writable, contiguous and of this type, and of `size` if that is
// given.
template <class T>
std::span<T> view(py::handle array, int type, std::optional<size_t> size = std::nullopt) {
  PyArrayObject* checked = PyArray_Check(array.ptr()) ? as_array(array) : nullptr;
  if (!checked || PyArray_TYPE(checked) != type || !PyArray_ISCARRAY(checked) ||
      (size && *size != static_cast<size_t>(PyArray_SIZE(checked)))) {
    throw py::value_error("a kernel was given an array of the wrong dtype, size or layout");
  }
  return {reinterpret_cast<T*>(data_of(array)), static_cast<size_t>(PyArray_SIZE(checked))};
}

inline std::span<float> floats(py::handle array, std::optional<size_t> size = std::nullopt) {
  return view<float>(array, NPY_FLOAT32, size);
}

// `rows` rows of `value`, converted if need be and kept alive in `held`.
template <class T>
const T* rows_of(const Leaf& leaf, py::handle value, size_t rows, HeldColumns& held) {
  held.add(leaf.checked(value, static_cast<int64_t>(rows)), leaf.bytes());
  return held.columns.back().as<T>();
}

}  // namespace rlcore
