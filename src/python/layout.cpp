#include "python/layout.h"

namespace rlcore {
namespace {

constexpr int kDeepestNesting = 64;

std::string type_name(py::handle value) { return Py_TYPE(value.ptr())->tp_name; }

bool is_mapping(py::handle value) {
  return PyDict_Check(value.ptr()) ||
         py::isinstance(value, py::module_::import("collections.abc").attr("Mapping"));
}

}  // namespace

Layout::Layout(std::string name, py::handle nest) : root_(parse(std::move(name), nest, 0)) {}

Layout::Node Layout::parse(std::string name, py::handle nest, int depth) {
  if (depth > kDeepestNesting) throw py::value_error("a space may be nested 64 deep at most");
  Node node{Node::kLeaf, std::move(name), leaves_.size(), {}, {}};
  const auto add_child = [&](py::handle key, py::handle child) {
    node.children.push_back(
        parse(node.name + "[" + std::string(py::repr(key)) + "]", child, depth + 1));
  };
  if (PyDict_Check(nest.ptr())) {
    node.kind = Node::kDict;
    for (auto [key, child] : py::reinterpret_borrow<py::dict>(nest)) {
      // A key that has been unpickled in a worker is no longer the env's own object.
      PyObject* interned = key.inc_ref().ptr();
      if (PyUnicode_CheckExact(interned)) PyUnicode_InternInPlace(&interned);
      node.keys.push_back(own(interned));
      add_child(key, child);
    }
  } else if (PyTuple_Check(nest.ptr())) {
    node.kind = Node::kTuple;
    for (py::handle child : nest) add_child(py::int_(node.children.size()), child);
  } else {
    leaves_.push_back(nest.cast<Leaf>());
  }
  return node;
}

std::vector<size_t> Layout::row_bytes() const {
  std::vector<size_t> bytes;
  for (const Leaf& leaf : leaves_) bytes.push_back(leaf.bytes());
  return bytes;
}

template <class Visit>
void Layout::visit(const Node& node, py::handle value, Visit& at_leaf) const {
  if (node.kind == Node::kLeaf) return at_leaf(leaves_[node.leaf], node.leaf, value);
  const size_t size = node.children.size();
  if (node.kind == Node::kTuple) {
    const bool sequence = PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
    if (!sequence || py::len(value) != size) {
      throw BadValue(node.name + " is a " + type_name(value) +
                         (sequence ? " of " + std::to_string(py::len(value)) : "") +
                         ", expected a tuple of " + std::to_string(size),
                     -1);
    }
    for (size_t i = 0; i < size; ++i) {
      visit(node.children[i], own(PySequence_GetItem(value.ptr(), static_cast<Py_ssize_t>(i))),
            at_leaf);
    }
    return;
  }
  size_t visited = 0;
  const auto refuse = [&] {
    py::list expected;
    for (const py::object& key : node.keys) expected.append(key);
    const std::string came =
        is_mapping(value) ? " has keys " + std::string(py::repr(py::list(value.attr("keys")())))
                          : " is a " + type_name(value);
    throw BadValue(
        node.name + came + ", expected a dict with keys " + std::string(py::repr(expected)), -1);
  };
  if (PyDict_CheckExact(value.ptr()) && static_cast<size_t>(PyDict_GET_SIZE(value.ptr())) == size) {
    // Most envs use the space's own order and its interned keys, which needs no hashing.
    PyObject *key, *child;
    size_t matched = 0;
    for (Py_ssize_t at = 0; matched < size && PyDict_Next(value.ptr(), &at, &key, &child) &&
                            key == node.keys[matched].ptr();
         ++matched) {
      visit(node.children[matched], py::reinterpret_borrow<py::object>(child), at_leaf);
    }
    visited = matched;
  } else if (!is_mapping(value) || py::len(value) != size) {
    refuse();
  }
  for (size_t i = visited; i < size; ++i) {
    PyObject* child = PyObject_GetItem(value.ptr(), node.keys[i].ptr());
    if (!child && PyErr_ExceptionMatches(PyExc_KeyError)) {
      PyErr_Clear();
      refuse();
    }
    visit(node.children[i], own(child), at_leaf);
  }
}

py::object Layout::gather(Columns from, Ids ids) const {
  return build([&](const Leaf& leaf, size_t index) {
    py::object array = leaf.allocate(static_cast<int64_t>(ids.size()));
    const Column to{data_of(array), leaf.bytes()};
    gather_rows({&to, 1}, from.subspan(index, 1), ids);
    return array;
  });
}

py::object Layout::element(Columns from, size_t row) const {
  return build([&](const Leaf& leaf, size_t index) { return leaf.element(from[index].row(row)); });
}

void Layout::write(py::handle value, Columns to, size_t row) const {
  auto at_leaf = [&](const Leaf& leaf, size_t index, py::handle part) {
    leaf.write(part, kOneValue, to[index].row(row));
  };
  visit(root_, value, at_leaf);
}

HeldColumns Layout::checked(py::handle value, size_t rows) const {
  HeldColumns held;
  auto at_leaf = [&](const Leaf& leaf, size_t, py::handle part) {
    held.add(leaf.checked(part, static_cast<int64_t>(rows)), leaf.bytes());
  };
  visit(root_, value, at_leaf);
  return held;
}

void Layout::writable(py::handle value, size_t rows, HeldColumns& held) const {
  auto at_leaf = [&](const Leaf& leaf, size_t, py::handle part) {
    leaf.writable(part, static_cast<int64_t>(rows));
    held.add(py::reinterpret_borrow<py::object>(part), leaf.bytes());
  };
  visit(root_, value, at_leaf);
}

}  // namespace rlcore
