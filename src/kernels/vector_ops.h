// The arithmetic that is compiled once per instruction set. Everything else in the kernels calls
// it.
#pragma once

#include <cstddef>

namespace rlcore {

enum class Activation { kTanh, kRelu };

// c[r][n] = start[r][n] + the sum over k of a[r * a_row + k * a_step] * b[k][n].
// `columns` is a multiple of the lanes. A null `start` is zero, and start_row 0 repeats one row.
struct Product {
  size_t rows, depth, columns;
  const float* a;
  size_t a_row, a_step;
  const float* b;
  size_t b_row;
  const float* start;
  size_t start_row;
  float* c;
  size_t c_row;
};

struct AdamStep {
  float gradient_scale, step_size, second_correction, epsilon;
};

struct VectorOps {
  size_t lanes;
  void (*multiply)(const Product& product);
  // The same for so few columns that padding them would waste most lanes. Here b is transposed,
  // a_step is 1, and the depth and not the columns is a multiple of the lanes.
  void (*multiply_narrow)(const Product& product);
  // Zeroes each row from column `width` to the next multiple of the lanes.
  void (*zero_padding)(float* values, size_t rows, size_t width, size_t stride);
  // In place, on `rows` rows of `columns`, a multiple of the lanes, that are `stride` apart.
  void (*activate)(Activation kind, float* values, size_t rows, size_t columns, size_t stride);
  // Multiplies by the activation's slope, given its outputs laid out alike.
  void (*apply_slope)(Activation kind, float* gradients, const float* outputs, size_t rows,
                      size_t columns, size_t stride);
  // These take any count. This makes each row log-probabilities, and writes the probabilities too.
  void (*log_softmax)(float* logits, float* probabilities, size_t rows, size_t columns,
                      size_t stride);
  void (*add)(float* to, const float* from, size_t count);
  double (*sum_of_squares)(const float* values, size_t count);
  void (*adam)(const AdamStep& step, float* parameters, float* first, float* second,
               const float* gradients, size_t count);
  // Does this many floating-point operations as fast as a core can, as a yardstick for the rest.
  float (*burn)(size_t operations);
};

inline constexpr double kBeta1 = 0.9, kBeta2 = 0.999;

// Those of the active instruction set.
const VectorOps& vector_ops();

}  // namespace rlcore
