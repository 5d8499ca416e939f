// What an env is given beside its own state: a random stream, parameters and tables.
#pragma once

#include <stdexcept>

#include "rlcore/interface.h"

namespace rlcore {

// A read-only array of up to four axes. An index out of range throws.
class EnvTable {
 public:
  explicit EnvTable(const TableView& view) : view_(view) {}

  size_t size(size_t axis = 0) const { return axis < 4 ? view_.shape[axis] : 1; }

  double operator()(size_t i, size_t j = 0, size_t k = 0, size_t l = 0) const {
    const size_t* shape = view_.shape;
    if (i >= shape[0] || j >= shape[1] || k >= shape[2] || l >= shape[3])
      throw std::out_of_range("a table was given an index past its size");
    return static_cast<const double*>(
        view_.data)[((i * shape[1] + j) * shape[2] + k) * shape[3] + l];
  }

 private:
  const TableView& view_;
};

class Context {
 public:
  Context(const Slice& slice, size_t env, size_t parameters, size_t tables)
      : rng(slice.rng[env]),
        parameters_(slice.parameters + (slice.same_parameters ? 0 : env)),
        tables_(slice.tables + env * tables),
        stride_(slice.stride),
        parameter_count_(parameters),
        table_count_(tables) {}

  // By its position in kParameters.
  double parameter(size_t index) const {
    if (index >= parameter_count_)
      throw std::out_of_range("parameter() was given an index past kParameters");
    return parameters_[index * stride_];
  }

  // By its position in kTables.
  EnvTable table(size_t index) const {
    if (index >= table_count_) throw std::out_of_range("table() was given an index past kTables");
    return EnvTable(tables_[index]);
  }

  Pcg64& rng;

 private:
  const double* parameters_;
  const TableView* tables_;
  size_t stride_, parameter_count_, table_count_;
};

}  // namespace rlcore
