// Parallel arrays of untyped rows: the form in which data moves between pool, collector and replay.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

namespace rlcore {

inline constexpr size_t kCacheLine = 64;

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

inline size_t sum(std::span<const size_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), size_t{0});
}

// Distinct env indices.
using Ids = std::span<const int64_t>;

// memcpy, without the call for the sizes of scalars and small observations.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes >= 16 && bytes <= 128) {
    for (size_t at = 0; at + 16 < bytes; at += 16) {
      std::memcpy(to + at, from + at, 16);
      // Keeps the compiler from turning this loop back into a call.
      asm volatile("");
    }
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, bytes);
  }
}

// A borrowed array of rows.
struct Column {
  std::byte* data;
  size_t row_bytes;

  std::byte* row(size_t index) const { return data + index * row_bytes; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

using Columns = std::span<const Column>;

// Copies one row of every column.
inline void copy_row(Columns to, size_t to_row, Columns from, size_t from_row) {
  for (size_t c = 0; c < to.size(); ++c) {
    copy_bytes(to[c].row(to_row), from[c].row(from_row), to[c].row_bytes);
  }
}

// Calls visit(position in ids, first id, count) for each run of consecutive ids.
template <class Visit>
void for_each_run(Ids ids, Visit visit) {
  for (size_t begin = 0, end; begin < ids.size(); begin = end) {
    for (end = begin + 1; end < ids.size() && ids[end] == ids[end - 1] + 1;) ++end;
    visit(begin, static_cast<size_t>(ids[begin]), end - begin);
  }
}

void copy_rows(Columns to, Columns from, Ids ids);     // to[ids[k]] = from[ids[k]]
void gather_rows(Columns to, Columns from, Ids ids);   // to[k] = from[ids[k]]
void scatter_rows(Columns to, Columns from, Ids ids);  // to[ids[k]] = from[k]

// Columns laid out in one block, each starting on a cache line.
class Table {
 public:
  static size_t bytes_needed(std::span<const size_t> row_bytes, size_t rows);

  // Borrows `memory` if given; otherwise owns a zeroed block.
  Table(std::span<const size_t> row_bytes, size_t rows, std::byte* memory = nullptr);
  Table(Table&&) = default;
  Table& operator=(Table&&) = default;

  Columns columns() const { return columns_; }

 private:
  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };
  std::vector<Line> owned_;
  std::vector<Column> columns_;
};

}  // namespace rlcore
