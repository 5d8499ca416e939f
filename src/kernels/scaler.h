// The running statistics of rlcore.nets' Normalizer, over its own arrays.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace rlcore {

struct Scaler {
  static constexpr double kVarianceFloor = 1e-8;
  static constexpr float kClip = 10;

  // Standardises and clips one row, or only converts it if there are no statistics.
  template <class T>
  void prepare(const T* row, float* to) const {
    for (size_t k = 0; k < width; ++k) {
      to[k] = count ? std::clamp(static_cast<float>((row[k] - shift[k]) / scale[k]), -kClip, kClip)
                    : static_cast<float>(row[k]);
    }
  }

  void prepare(const uint8_t* pixels, float* to) const {
    for (size_t k = 0; k < width; ++k) to[k] = static_cast<float>(pixels[k]) / pixel_scale;
  }

  template <class T>
  void update(const T* rows, size_t size) const {
    if (!count || size == 0) return;
    *count += static_cast<double>(size);
    const double share = static_cast<double>(size) / *count;
    // Sums of differences from the first row, which is near enough to the mean not to cancel.
    std::vector<double> origin(width), sums(width), squares(width);
    const auto value = [&](size_t row, size_t k) -> double {
      const T given = rows[row * width + k];
      return std::isfinite(given) ? given : shift[k];
    };
    for (size_t k = 0; k < width; ++k) origin[k] = value(0, k);
    for (size_t row = 1; row < size; ++row) {
      for (size_t k = 0; k < width; ++k) {
        const double difference = value(row, k) - origin[k];
        sums[k] += difference;
        squares[k] += difference * difference;
      }
    }
    for (size_t k = 0; k < width; ++k) {
      const double offset = sums[k] / static_cast<double>(size), gap = origin[k] + offset - mean[k];
      const double spread = std::max(squares[k] / static_cast<double>(size) - offset * offset, 0.0);
      variance[k] += share * (spread + gap * gap * (1 - share) - variance[k]);
      mean[k] += gap * share;
      shift[k] = static_cast<float>(mean[k]);
      scale[k] = static_cast<float>(std::sqrt(variance[k] + kVarianceFloor));
    }
  }

  size_t width;
  double *count = nullptr, *mean = nullptr, *variance = nullptr;
  float *shift = nullptr, *scale = nullptr;
  float pixel_scale = 1;
};

}  // namespace rlcore
