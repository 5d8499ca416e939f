// Compares Python objects with what they were when a function was traced.
#include <bit>

#include "bind/bind.h"

namespace rlcore {
namespace {

// rlcore/compute/guards.py describes each.
enum class Kind { kEntry, kLength, kType, kItem, kAttribute, kCall };

bool same(PyObject* now, PyObject* before) {
  if (now == before) return true;
  if (!now || Py_TYPE(now) != Py_TYPE(before)) return false;
  // By its bits, so that -0.0 is not 0.0 and a NaN is itself.
  if (PyFloat_CheckExact(now))
    return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(now)) ==
           std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(before));
  return (PyLong_CheckExact(now) || PyUnicode_CheckExact(now) || PyBytes_CheckExact(now)) &&
         PyObject_RichCompareBool(now, before, Py_EQ) > 0;
}

class Guard {
 public:
  // Each check is a tuple of its kind, an object, a key and what is expected.
  explicit Guard(py::tuple checks) : checks(std::move(checks)) {
    for (py::handle each : this->checks) {
      const auto parts = each.cast<py::tuple>();
      Check check{static_cast<Kind>(parts[0].cast<int>()), parts[1].ptr(), parts[2].ptr(),
                  parts[3].ptr(), 0};
      if (check.kind == Kind::kLength || check.kind == Kind::kItem)
        check.number = parts[2].cast<Py_ssize_t>();
      if ((check.kind == Kind::kEntry && !PyDict_Check(check.object)) ||
          (check.kind == Kind::kItem && !PyList_Check(check.object)) ||
          (check.kind == Kind::kCall && !PyTuple_Check(check.key))) {
        throw py::type_error("a check does not suit its object");
      }
      if (check.kind == Kind::kEntry) locate(check);
      checks_.push_back(check);
    }
  }

  // The index of the first check that fails, or -1.
  Py_ssize_t first_failure() const {
    for (const Check& check : checks_) {
      // A step in between has usually pushed them out of the nearest cache.
      if (const size_t ahead = &check - checks_.data() + kAhead; ahead < checks_.size())
        __builtin_prefetch(checks_[ahead].object);
      if (holds(check)) continue;
      if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        throw py::error_already_set();
      PyErr_Clear();
      return &check - checks_.data();
    }
    return -1;
  }

  // Owns every object that a check borrows.
  py::tuple checks;

 private:
  static constexpr size_t kAhead = 12;

  struct Check {
    Kind kind;
    PyObject *object, *key, *expected;
    // A length, an index, or where in its dict an entry was found.
    Py_ssize_t number;
  };

  static bool holds(const Check& check) {
    PyObject* object = check.object;
    switch (check.kind) {
      case Kind::kEntry:
        return same(entry(check), check.expected);
      case Kind::kLength:
        return (PyDict_Check(object) ? PyDict_GET_SIZE(object) : PyObject_Size(object)) ==
               check.number;
      case Kind::kType:
        return reinterpret_cast<PyObject*>(Py_TYPE(object)) == check.expected;
      case Kind::kItem:
        return check.number < PyList_GET_SIZE(object) &&
               same(PyList_GET_ITEM(object, check.number), check.expected);
      default:
        const auto result = py::reinterpret_steal<py::object>(
            check.kind == Kind::kCall ? PyObject_Call(object, check.key, nullptr)
                                      : PyObject_GenericGetAttr(object, check.key));
        return same(result.ptr(), check.expected);
    }
  }

  static void locate(Check& check) {
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(check.object, &position, &key, &value);) {
      if (key != check.key) continue;
      check.number = position - 1;
      return;
    }
  }

  // Looking where it was before costs half of what a lookup does.
  static PyObject* entry(const Check& check) {
    PyObject *key, *value;
    Py_ssize_t position = check.number;
    if (PyDict_Next(check.object, &position, &key, &value) && key == check.key) return value;
    return PyDict_GetItemWithError(check.object, check.key);
  }

  std::vector<Check> checks_;
};

// A guard refers to the object that holds it, so the garbage collector has to see through it.
void make_traversable(PyHeapTypeObject* heap_type) {
  PyTypeObject& type = heap_type->ht_type;
  type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (py::detail::is_holder_constructed(self)) Py_VISIT(py::cast<Guard&>(self).checks.ptr());
    return 0;
  };
}

}  // namespace

void bind_guard(py::module_& module) {
  py::class_<Guard>(module, "Guard", py::custom_type_setup(make_traversable))
      .def(py::init<py::tuple>())
      .def("first_failure", &Guard::first_failure);
}

}  // namespace rlcore
