// Describes the members of an env's Obs or Info struct, each of which becomes a key.
#pragma once

#include <cstddef>
#include <limits>
#include <type_traits>
#include <utility>

#include "rlcore/interface.h"

namespace rlcore {

template <class Array>
inline constexpr auto kExtents = []<size_t... kAxis>(std::index_sequence<kAxis...>) {
  return std::array<size_t, sizeof...(kAxis) + 1>{std::extent_v<Array, kAxis>...};
}(std::make_index_sequence<std::rank_v<Array>>());

template <class Array>
constexpr List<size_t> shape_of() {
  return {kExtents<Array>.data(), std::rank_v<Array>};
}

template <class Member>
constexpr Field box_field(const char* name, size_t offset,
                          double low = -std::numeric_limits<double>::infinity(),
                          double high = std::numeric_limits<double>::infinity()) {
  using Element = std::remove_all_extents_t<Member>;
  static_assert(std::is_arithmetic_v<Element> && sizeof(Element) <= 8,
                "a field must be a number, a bool or an array of those");
  const char kind = std::is_same_v<Element, bool>       ? 'b'
                    : std::is_floating_point_v<Element> ? 'f'
                    : std::is_signed_v<Element>         ? 'i'
                                                        : 'u';
  return {name, offset, kind, sizeof(Element), shape_of<Member>(), low, high, false};
}

template <class Member, int64_t kCount>
constexpr Field discrete_field(const char* name, size_t offset) {
  static_assert(std::is_same_v<std::remove_all_extents_t<Member>, int64_t> && kCount > 0,
                "RLCORE_DISCRETE takes an int64_t or an array of those, and a count above 0");
  Field field = box_field<Member>(name, offset, 0, kCount - 1);
  field.discrete = true;
  return field;
}

}  // namespace rlcore

// A Box, with a low and a high bound if you give them. An array of bool is a MultiBinary.
#define RLCORE_FIELD(Record, member, ...)        \
  ::rlcore::box_field<decltype(Record::member)>( \
      #member, offsetof(Record, member) __VA_OPT__(, ) __VA_ARGS__)

// A Discrete of `count` values or, for an array, a MultiDiscrete.
#define RLCORE_DISCRETE(Record, member, count) \
  ::rlcore::discrete_field<decltype(Record::member), count>(#member, offsetof(Record, member))
