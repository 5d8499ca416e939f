#include "python/leaf.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

namespace rlcore {
namespace {

// Calls visit(T{}) with the C type of a NumPy type. A bool is its byte, which a view can set to any
// value. Returns false for a type that has none.
template <class Visit>
bool with_type(int type, Visit visit) {
  switch (type) {
    case NPY_BOOL:
    case NPY_UINT8:
      visit(uint8_t{});
      return true;
    case NPY_UINT16:
      visit(uint16_t{});
      return true;
    case NPY_UINT32:
      visit(uint32_t{});
      return true;
    case NPY_UINT64:
      visit(uint64_t{});
      return true;
    case NPY_INT8:
      visit(int8_t{});
      return true;
    case NPY_INT16:
      visit(int16_t{});
      return true;
    case NPY_INT32:
      visit(int32_t{});
      return true;
    case NPY_INT64:
      visit(int64_t{});
      return true;
    case NPY_FLOAT32:
      visit(float{});
      return true;
    case NPY_FLOAT64:
      visit(double{});
      return true;
    default:
      return false;
  }
}

// Whether a conversion keeps the value, to rounding if the target is a float.
template <class To, class From>
bool fits(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To>) {
    return std::isinf(static_cast<To>(value)) == std::isinf(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From>) {
    const double wide = value;
    return wide >= static_cast<double>(Limits::min()) &&
           wide < static_cast<double>(Limits::max()) + 1 && std::trunc(wide) == wide;
  } else {
    return std::in_range<To>(value);
  }
}

// The index of the first float that is NaN or, if `finite`, infinite; or else `count`. It works on
// the bits, where that is one subtraction, and its first pass has no exit so that it is vectorised.
template <class Bits>
size_t first_bad_float(const std::byte* data, size_t count, Bits infinity, bool finite) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const Bits largest = infinity - finite;
  const auto excess = [&](size_t i) {
    Bits bits;
    std::memcpy(&bits, data + i * sizeof(Bits), sizeof(Bits));
    return static_cast<Bits>(largest - (bits & static_cast<Bits>(~kSign)));
  };
  Bits any = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) any |= excess(i);
  size_t at = any & kSign ? 0 : count;
  while (at < count && !(excess(at) & kSign)) ++at;
  return at;
}

std::string brief(py::handle value) {
  return py::module_::import("reprlib").attr("repr")(value).cast<std::string>();
}

bool one_per_row(PyArrayObject* array, int64_t rows) {
  if (rows == kOneValue) return PyArray_SIZE(array) == 1;
  return PyArray_NDIM(array) > 0 && PyArray_DIM(array, 0) == rows && PyArray_SIZE(array) == rows;
}

constexpr double kHalfOverflow = 65520;
constexpr int64_t kMostCachedChoices = 1024;

}  // namespace

Leaf::Leaf(std::string name, int type, std::vector<npy_intp> shape, Floats floats,
           std::vector<int64_t> low, std::vector<int64_t> high)
    : name_(std::move(name)),
      type_(type),
      shape_(std::move(shape)),
      floats_(floats),
      low_(std::move(low)),
      high_(std::move(high)) {
  size_t item_bytes = sizeof(uint16_t);
  if (!with_type(type_, [&](auto item) { item_bytes = sizeof(item); }) && type_ != NPY_FLOAT16) {
    throw py::type_error(name_ + " has dtype " + type_text() +
                         ", expected a bool, an integer or a float of at most 64 bits");
  }
  for (npy_intp extent : shape_) {
    if (extent < 0 || __builtin_mul_overflow(items_, extent, &items_) || items_ > INT32_MAX) {
      throw py::value_error(name_ + " has shape " + shape_text(kOneValue) +
                            ", expected fewer than 2^31 elements");
    }
  }
  bytes_ = items_ * item_bytes;
  if (type_ == NPY_BOOL) low_ = {0}, high_ = {1};
  if (shape_.size() >= NPY_MAXDIMS - 1 || low_.size() != high_.size() ||
      (low_.size() > 1 && low_.size() != items_)) {
    throw py::value_error(name_ + " has too many axes, or bounds that do not match its shape");
  }
}

Leaf Leaf::number(std::string name, int type) {
  Leaf leaf(std::move(name), type, {}, Floats::kFinite);
  leaf.squeezes_ = true;
  return leaf;
}

std::string Leaf::type_text() const {
  return py::str(own(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type_))));
}

std::string Leaf::shape_text(int64_t rows) const {
  py::list extents;
  if (rows != kOneValue) extents.append(rows);
  for (npy_intp extent : shape_) extents.append(extent);
  return py::str(py::tuple(extents));
}

py::object Leaf::allocate(int64_t rows, std::byte* data, py::object owner) const {
  npy_intp extents[NPY_MAXDIMS];
  extents[0] = rows;
  std::ranges::copy(shape_, extents + 1);
  const bool batched = rows != kOneValue;
  py::object array = own(PyArray_NewFromDescr(
      &PyArray_Type, PyArray_DescrFromType(type_), static_cast<int>(shape_.size()) + batched,
      extents + !batched, nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
  if (owner && PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0)
    throw py::error_already_set();
  return array;
}

py::object Leaf::allocate_grid(int64_t rows, int64_t columns) const {
  npy_intp extents[NPY_MAXDIMS] = {rows, columns};
  std::ranges::copy(shape_, extents + 2);
  return own(PyArray_SimpleNew(static_cast<int>(shape_.size()) + 2, extents, type_));
}

py::object Leaf::element(const std::byte* row) const {
  if (is_choice() && high_[0] - low_[0] < kMostCachedChoices) {
    int64_t choice;
    std::memcpy(&choice, row, sizeof(choice));
    choices_.resize(high_[0] - low_[0] + 1);
    py::object& cached = choices_.at(choice - low_[0]);
    if (!cached) cached = new_element(row);
    return cached;
  }
  return new_element(row);
}

py::object Leaf::new_element(const std::byte* row) const {
  if (shape_.empty()) {
    PyArray_Descr* descr = PyArray_DescrFromType(type_);
    const py::object keep = own(reinterpret_cast<PyObject*>(descr));
    return own(PyArray_Scalar(const_cast<std::byte*>(row), descr, nullptr));
  }
  py::object array = allocate(kOneValue);
  copy_bytes(data_of(array), row, bytes_);
  return array;
}

bool Leaf::has_shape(PyArrayObject* array, int64_t rows) const {
  const bool batched = rows != kOneValue;
  const npy_intp* extents = PyArray_DIMS(array);
  return static_cast<size_t>(PyArray_NDIM(array)) == shape_.size() + batched &&
         (!batched || extents[0] == rows) &&
         std::equal(shape_.begin(), shape_.end(), extents + batched);
}

bool Leaf::is_plain(py::handle value, int64_t rows) const {
  if (!PyArray_CheckExact(value.ptr())) return false;
  PyArrayObject* array = as_array(value);
  return PyArray_TYPE(array) == type_ && PyArray_ISCARRAY_RO(array) && has_shape(array, rows);
}

void Leaf::refuse(size_t element, int64_t rows, py::handle came,
                  const std::string& expected) const {
  const std::string where = shape_.empty() ? "" : " at element " + std::to_string(element % items_);
  throw BadValue(name_ + " is " + std::string(py::str(came)) + where + ", expected " + expected,
                 rows == kOneValue ? -1 : static_cast<int64_t>(element / items_));
}

size_t Leaf::first_bad(const std::byte* data, size_t count) const {
  if (PyTypeNum_ISFLOAT(type_)) {
    if (floats_ == Floats::kAny) return count;
    const bool finite = floats_ == Floats::kFinite;
    return type_ == NPY_FLOAT64   ? first_bad_float<uint64_t>(data, count, 0x7ffULL << 52, finite)
           : type_ == NPY_FLOAT32 ? first_bad_float<uint32_t>(data, count, 0xffU << 23, finite)
                                  : first_bad_float<uint16_t>(data, count, 0x1f << 10, finite);
  }
  if (low_.empty()) return count;
  size_t at = count;
  with_type(type_, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const auto* values = reinterpret_cast<const T*>(data);
      // Either difference is negative exactly when the value is outside bounds that are far from
      // overflow, and unlike a 64-bit comparison this vectorises on every instruction set.
      const auto outside = [&](size_t i, size_t bound) {
        const auto value = static_cast<uint64_t>(values[i]);
        return (value - low_[bound]) | (high_[bound] - value);
      };
      uint64_t any = 0;
      if (low_.size() == 1) {
        for (size_t i = 0; i < count; ++i) any |= outside(i, 0);
        if (any >> 63 == 0) return;
      }
      for (at = 0; at < count && outside(at, at % low_.size()) >> 63 == 0;) ++at;
    }
  });
  return at;
}

void Leaf::check(const std::byte* data, int64_t rows) const {
  const size_t count = items_ * (rows == kOneValue ? 1 : rows), at = first_bad(data, count);
  if (at == count) return;
  // A bool is shown as the byte that it is.
  const py::object came =
      Leaf(name_, type_ == NPY_BOOL ? NPY_UINT8 : type_).element(data + at * (bytes_ / items_));
  if (PyTypeNum_ISFLOAT(type_))
    refuse(at, rows, came, floats_ == Floats::kFinite ? "a finite number" : "a number");
  const size_t bound = at % low_.size();
  refuse(at, rows, py::int_(came),
         "an integer from " + std::to_string(low_[bound]) + " to " + std::to_string(high_[bound]));
}

template <class From>
void Leaf::narrow(const From* from, int64_t rows, std::byte* to) const {
  const size_t count = items_ * (rows == kOneValue ? 1 : rows);
  with_type(type_, [&]<class To>(To) {
    for (size_t i = 0; i < count; ++i) {
      if (!fits<To>(from[i]))
        refuse(i, rows, py::cast(from[i]), "a value that " + type_text() + " can hold");
      reinterpret_cast<To*>(to)[i] = static_cast<To>(from[i]);
    }
  });
}

bool Leaf::write_scalar(py::handle value, std::byte* to) const {
  PyObject* object = value.ptr();
  const auto put = [&](auto number) {
    narrow(&number, kOneValue, to);
    return true;
  };
  if (PyBool_Check(object)) return put(int64_t{object == Py_True});
  if (PyLong_CheckExact(object)) {
    int overflow;
    const int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
    return !overflow && put(number);
  }
  if (PyFloat_Check(object)) return put(PyFloat_AS_DOUBLE(object));
  if (PyArray_IsScalar(object, Bool)) return put(int64_t{PyArrayScalar_VAL(object, Bool)});
  if (PyArray_IsScalar(object, Long)) return put(int64_t{PyArrayScalar_VAL(object, Long)});
  if (PyArray_IsScalar(object, Float)) return put(double{PyArrayScalar_VAL(object, Float)});
  return false;
}

void Leaf::convert(py::handle value, int64_t rows, std::byte* to) const {
  // NumPy cannot read a tensor that is on a device, has a gradient or is bfloat16.
  const bool tensor = squeezes_ && !PyArray_Check(value.ptr()) && py::hasattr(value, "tolist");
  const py::object given =
      tensor ? value.attr("tolist")() : py::reinterpret_borrow<py::object>(value);
  PyObject* made = PyArray_FromAny(given.ptr(), nullptr, 0, 0, NPY_ARRAY_ENSUREARRAY, nullptr);
  // A ragged list, which is reported below along with everything else that is not numbers.
  if (!made && PyErr_ExceptionMatches(PyExc_ValueError)) PyErr_Clear();
  if (PyErr_Occurred()) throw py::error_already_set();
  py::object array = py::reinterpret_steal<py::object>(made);
  const int type = made ? PyArray_TYPE(as_array(array)) : NPY_OBJECT;
  if (!PyTypeNum_ISBOOL(type) && !PyTypeNum_ISINTEGER(type) && !PyTypeNum_ISFLOAT(type)) {
    throw BadValue(name_ + " is " + brief(value) + ", expected " + type_text() + " of shape " +
                       shape_text(rows),
                   -1);
  }
  if (!has_shape(as_array(array), rows) && !(squeezes_ && one_per_row(as_array(array), rows))) {
    throw BadValue(name_ + " has shape " + std::string(py::str(array.attr("shape"))) +
                       ", expected " + shape_text(rows),
                   -1);
  }

  const auto cast = [&](int target) {
    array = own(PyArray_FromArray(as_array(array), PyArray_DescrFromType(target),
                                  NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST));
    return data_of(array);
  };
  if (type_ == NPY_FLOAT16) {
    const auto* wide = reinterpret_cast<const double*>(cast(NPY_FLOAT64));
    const auto count = static_cast<size_t>(PyArray_SIZE(as_array(array)));
    const size_t at =
        std::find_if(wide, wide + count,
                     [](double x) { return std::isfinite(x) && std::abs(x) >= kHalfOverflow; }) -
        wide;
    if (at < count) refuse(at, rows, py::float_(wide[at]), "a value that float16 can hold");
    std::memcpy(to, cast(NPY_FLOAT16), count * sizeof(uint16_t));
    return;
  }
  const bool known = with_type(type, [](auto) {});
  const int source = known                      ? type
                     : PyTypeNum_ISFLOAT(type)  ? NPY_FLOAT64
                     : PyTypeNum_ISSIGNED(type) ? NPY_INT64
                                                : NPY_UINT64;
  const std::byte* from = cast(source);
  with_type(source,
            [&]<class From>(From) { narrow(reinterpret_cast<const From*>(from), rows, to); });
}

void Leaf::write_any(py::handle value, int64_t rows, std::byte* to) const {
  const bool scalar = rows == kOneValue && shape_.empty() && type_ != NPY_FLOAT16;
  if (is_plain(value, rows)) {
    copy_bytes(to, data_of(value), bytes_ * (rows == kOneValue ? 1 : rows));
  } else if (!scalar || !write_scalar(value, to)) {
    convert(value, rows, to);
  }
  check(to, rows);
}

py::object Leaf::checked(py::handle value, int64_t rows) const {
  if (is_plain(value, rows)) {
    check(data_of(value), rows);
    return py::reinterpret_borrow<py::object>(value);
  }
  py::object array = allocate(rows);
  write(value, rows, data_of(array));
  return array;
}

std::byte* Leaf::writable(py::handle value, int64_t rows) const {
  if (is_plain(value, rows) && PyArray_ISWRITEABLE(as_array(value))) return data_of(value);
  throw BadValue("out: " + name_ + " must be a writable, contiguous " + type_text() +
                     " array of shape " + shape_text(rows),
                 -1);
}

std::vector<int64_t> parse_ids(py::handle ids, size_t bound) {
  const py::object array =
      own(PyArray_FromAny(ids.ptr(), nullptr, 0, 0, NPY_ARRAY_ENSUREARRAY, nullptr));
  const npy_intp count = PyArray_SIZE(as_array(array));
  if (PyArray_NDIM(as_array(array)) != 1 || (count > 0 && !PyArray_ISINTEGER(as_array(array)))) {
    throw py::type_error("ids is " + brief(ids) + ", expected a sequence of env indices");
  }
  if (static_cast<size_t>(count) > bound) {
    throw py::value_error("ids has " + std::to_string(count) + " entries, expected at most " +
                          std::to_string(bound));
  }
  std::vector<int64_t> parsed(count);
  if (count == 0) return parsed;
  Leaf("an entry of ids", NPY_INT64, {}, Leaf::Floats::kAny, {0}, {static_cast<int64_t>(bound) - 1})
      .write(array, count, reinterpret_cast<std::byte*>(parsed.data()));
  std::vector<bool> seen(bound);
  for (int64_t id : parsed) {
    if (seen[id]) throw py::value_error("ids names env " + std::to_string(id) + " twice");
    seen[id] = true;
  }
  return parsed;
}

}  // namespace rlcore
