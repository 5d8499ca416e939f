#pragma once

#include <cstddef>

namespace rlcore {

// rlcore.ops.gae, on arrays of `steps` rows of `width`.
inline void gae(size_t steps, size_t width, const float* reward, const float* value,
                const float* next_value, const bool* terminated, const bool* truncated, float gamma,
                float decay, float* advantage) {
  for (size_t at = steps * width; at-- > 0;) {
    const float delta = reward[at] + gamma * (terminated[at] ? 0 : next_value[at]) - value[at];
    const bool goes_on = !terminated[at] && !truncated[at] && at + width < steps * width;
    advantage[at] = goes_on ? delta + decay * advantage[at + width] : delta;
  }
}

}  // namespace rlcore
