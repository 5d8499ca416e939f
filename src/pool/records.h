// A native env reads and writes one record per env, and a pool has a column for each array in it.
#pragma once

#include <string>
#include <vector>

#include "base/table.h"

namespace rlcore {

// As NumPy's kind ('b', 'i', 'u' or 'f') and size.
struct NumberType {
  char kind;
  size_t bytes;
  bool operator==(const NumberType&) const = default;
};

struct RecordLayout {
  struct Part {
    std::string name;
    size_t offset, count;
    NumberType in_record, in_column;
  };

  // Whether the one column can stand in for the records.
  bool is_a_column() const;
  std::vector<size_t> column_bytes() const;

  // These copy `count` rows from `first` on. Part p has column p * `spacing`.
  void gather(const Column& records, Columns columns, size_t first, size_t count) const;
  // Throws EnvFault for a value that its column's type cannot hold.
  void scatter(const Column& records, Columns columns, size_t first, size_t count,
               size_t spacing = 1) const;

  size_t bytes = 0;
  std::vector<Part> parts;
};

}  // namespace rlcore
