// What acting and the losses must compute alike.
#pragma once

#include <algorithm>
#include <cstddef>

namespace rlcore {

inline constexpr float kHalfLogTau = 0.91893853f;

// The first of the largest.
inline size_t argmax(const float* values, size_t count) {
  return std::max_element(values, values + count) - values;
}

}  // namespace rlcore
