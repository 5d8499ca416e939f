// What acting and the losses must compute alike.
#pragma once

#include <algorithm>
#include <cstddef>

namespace rlcore {

inline constexpr float kHalfLogTau = 0.91893853f;

// Of a squashed Gaussian.
inline constexpr float kLeastLogStd = -10, kMostLogStd = 2;

// The first of the largest.
inline size_t argmax(const float* values, size_t count) {
  return std::max_element(values, values + count) - values;
}

}  // namespace rlcore
