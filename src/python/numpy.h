// Python, pybind11 and NumPy's C API, set up alike in every source.
#pragma once

#include <pybind11/pybind11.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL rlcore_numpy_api
#ifndef RLCORE_LOADS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

namespace rlcore {

namespace py = pybind11;

// Takes a new reference from the C API, where null means that an exception is set.
inline py::object own(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline PyArrayObject* as_array(py::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}
inline std::byte* data_of(py::handle array) {
  return static_cast<std::byte*>(PyArray_DATA(as_array(array)));
}

inline py::object intern(const char* name) { return own(PyUnicode_InternFromString(name)); }

inline py::object call(py::handle function, py::handle argument) {
  return own(PyObject_CallOneArg(function.ptr(), argument.ptr()));
}

}  // namespace rlcore
