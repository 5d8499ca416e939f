#pragma once

#include <cmath>
#include <sstream>
#include <stdexcept>

#include "replay/shape.h"

namespace rlcore {

// Far enough from the largest double that no sum of masses overflows.
inline constexpr double kLargestPriority = 1e290;

inline constexpr const char* kNotPrioritized =
    "this buffer samples uniformly; build it with sampler=Prioritized()";

// What the tree holds for a priority: always above 0. `index` is only for the error.
inline double mass_of(double priority, size_t index, const BufferShape& shape) {
  if (priority >= 0 && priority <= kLargestPriority)
    return std::pow(priority + shape.epsilon, shape.alpha);
  std::ostringstream message;
  message << "priorities[" << index << "] is " << priority << ", expected a number from 0 to "
          << kLargestPriority;
  throw std::invalid_argument(message.str());
}

}  // namespace rlcore
