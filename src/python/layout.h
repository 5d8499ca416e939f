// A nesting of dicts and tuples over leaves: how a space's values map to columns.
#pragma once

#include "python/leaf.h"

namespace rlcore {

// Columns over Python arrays, which stay alive as long as this does.
struct HeldColumns {
  void add(py::object array, size_t row_bytes) {
    columns.push_back({data_of(array), row_bytes});
    arrays.push_back(std::move(array));
  }

  std::vector<Column> columns;
  std::vector<py::object> arrays;
};

class Layout {
 public:
  // `nest` is dicts and tuples around a Leaf each.
  Layout(std::string name, py::handle nest);

  const std::vector<Leaf>& leaves() const { return leaves_; }
  std::vector<size_t> row_bytes() const;
  // The keys of a layout that is a dict.
  const std::vector<py::object>& keys() const { return root_.keys; }

  // The nesting, with make(leaf, index) at each leaf.
  template <class Make>
  py::object build(Make make) const {
    return build(root_, make);
  }

  py::object gather(Columns from, Ids ids) const;
  // One env's value, as a Gymnasium env takes it.
  py::object element(Columns from, size_t row) const;

  // Checks one env's value and writes it.
  void write(py::handle value, Columns to, size_t row) const;
  // Checks a value of `rows` rows, copying only leaves that need converting.
  HeldColumns checked(py::handle value, size_t rows) const;
  // Appends arrays that the caller supplied to be written into.
  void writable(py::handle value, size_t rows, HeldColumns& held) const;

 private:
  struct Node {
    enum { kLeaf, kDict, kTuple } kind;
    std::string name;
    size_t leaf = 0;
    std::vector<py::object> keys;
    std::vector<Node> children;
  };

  Node parse(std::string name, py::handle nest, int depth);
  template <class Visit>
  void visit(const Node& node, py::handle value, Visit& at_leaf) const;

  template <class Make>
  py::object build(const Node& node, Make& make) const {
    if (node.kind == Node::kLeaf) return make(leaves_[node.leaf], node.leaf);
    const size_t size = node.children.size();
    py::object nest =
        own(node.kind == Node::kDict ? PyDict_New() : PyTuple_New(static_cast<Py_ssize_t>(size)));
    for (size_t i = 0; i < size; ++i) {
      py::object child = build(node.children[i], make);
      if (node.kind == Node::kTuple) {
        PyTuple_SET_ITEM(nest.ptr(), i, child.release().ptr());
      } else if (PyDict_SetItem(nest.ptr(), node.keys[i].ptr(), child.ptr()) < 0) {
        throw py::error_already_set();
      }
    }
    return nest;
  }

  std::vector<Leaf> leaves_;
  Node root_;
};

}  // namespace rlcore
