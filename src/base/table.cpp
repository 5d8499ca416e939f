#include "base/table.h"

namespace rlcore {
namespace {

void copy_run(Columns to, size_t to_row, Columns from, size_t from_row, size_t count) {
  for (size_t c = 0; c < to.size(); ++c) {
    copy_bytes(to[c].row(to_row), from[c].row(from_row), count * to[c].row_bytes);
  }
}

}  // namespace

void copy_rows(Columns to, Columns from, Ids ids) {
  for_each_run(ids, [&](size_t, size_t id, size_t count) { copy_run(to, id, from, id, count); });
}

void gather_rows(Columns to, Columns from, Ids ids) {
  for_each_run(ids, [&](size_t k, size_t id, size_t count) { copy_run(to, k, from, id, count); });
}

void scatter_rows(Columns to, Columns from, Ids ids) {
  for_each_run(ids, [&](size_t k, size_t id, size_t count) { copy_run(to, id, from, k, count); });
}

size_t Table::bytes_needed(std::span<const size_t> row_bytes, size_t rows) {
  size_t total = 0;
  for (size_t bytes : row_bytes) total += round_up(bytes * rows, kCacheLine);
  return total;
}

Table::Table(std::span<const size_t> row_bytes, size_t rows, std::byte* memory) {
  if (!memory) {
    owned_.resize(bytes_needed(row_bytes, rows) / kCacheLine + 1);
    memory = owned_.data()->bytes;
  }
  for (size_t bytes : row_bytes) {
    columns_.push_back({memory, bytes});
    memory += round_up(bytes * rows, kCacheLine);
  }
}

}  // namespace rlcore
