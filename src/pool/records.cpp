#include "pool/records.h"

#include <cmath>
#include <limits>

#include "base/host.h"

namespace rlcore {
namespace {

template <class Visit>
void with_number(NumberType type, Visit visit) {
  const auto is = [&]<class T>(char kind, T zero) {
    if (type != NumberType{kind, sizeof(T)}) return false;
    visit(zero);
    return true;
  };
  if (!(is('f', 0.0) || is('f', 0.0f) || is('b', false) || is('i', int64_t{}) ||
        is('i', int32_t{}) || is('i', int16_t{}) || is('i', int8_t{}) || is('u', uint64_t{}) ||
        is('u', uint32_t{}) || is('u', uint16_t{}) || is('u', uint8_t{}))) {
    throw std::invalid_argument("a native env cannot convert to or from that dtype");
  }
}

template <class To>
bool holds(double value) {
  if constexpr (std::is_floating_point_v<To>) return true;
  using Limits = std::numeric_limits<To>;
  return value == std::trunc(value) && value >= static_cast<double>(Limits::lowest()) &&
         value < static_cast<double>(Limits::max()) + 1;
}

void convert(const RecordLayout::Part& part, const Column& records, const Column& column,
             size_t first, size_t count) {
  with_number(part.in_record, [&]<class From>(From from) {
    with_number(part.in_column, [&]<class To>(To) {
      for (size_t env = first; env < first + count; ++env) {
        for (size_t k = 0; k < part.count; ++k) {
          std::memcpy(&from, records.row(env) + part.offset + k * sizeof(From), sizeof(From));
          if (!holds<To>(static_cast<double>(from))) {
            throw EnvFault(env, part.name + " is " + std::to_string(from) +
                                    ", which the dtype of its space cannot hold");
          }
          column.as<To>()[env * part.count + k] = static_cast<To>(from);
        }
      }
    });
  });
}

}  // namespace

bool RecordLayout::is_a_column() const {
  return parts.size() == 1 && parts[0].in_record == parts[0].in_column &&
         parts[0].count * parts[0].in_record.bytes == bytes;
}

std::vector<size_t> RecordLayout::column_bytes() const {
  std::vector<size_t> sizes;
  for (const Part& part : parts) sizes.push_back(part.count * part.in_column.bytes);
  return sizes;
}

void RecordLayout::gather(const Column& records, Columns columns, size_t first,
                          size_t count) const {
  for (size_t p = 0; p < parts.size(); ++p) {
    for (size_t env = first; env < first + count; ++env)
      copy_bytes(records.row(env) + parts[p].offset, columns[p].row(env), columns[p].row_bytes);
  }
}

void RecordLayout::scatter(const Column& records, Columns columns, size_t first, size_t count,
                           size_t spacing) const {
  for (size_t p = 0; p < parts.size(); ++p) {
    const Column column = columns[p * spacing], from{records.data + parts[p].offset, bytes};
    if (parts[p].in_record != parts[p].in_column) {
      convert(parts[p], records, column, first, count);
      continue;
    }
    for (size_t env = first; env < first + count; ++env)
      copy_bytes(column.row(env), from.row(env), column.row_bytes);
  }
}

}  // namespace rlcore
