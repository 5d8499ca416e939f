// Forward and backward passes of several nets of one shape on the same input.
#pragma once

#include "kernels/shards.h"

namespace rlcore {

class Pass {
 public:
  // `input` is [rows, inputs] and `output` [nets, rows, outputs]. With `keep`, the activations and
  // a copy of the weights are kept for `backward`.
  void forward(std::span<const Net> nets, const float* input, size_t rows, float* output,
               bool keep);

  // `slope` is shaped as the output. `input_slope` is [rows, inputs], and `gradients` has each
  // net's weights and biases one after another. Either of those may be null.
  void backward(const float* slope, float* input_slope, float* gradients);

  size_t rows() const { return rows_; }
  size_t nets() const { return count_; }
  const Net& shape() const { return packed_[0].net(); }

 private:
  float* kept_tile(size_t net, size_t first_row) const;

  std::vector<PackedNet> packed_;
  std::vector<Shards> shards_;
  size_t count_ = 0, rows_ = 0;
  FloatBuffer kept_, input_slopes_;
};

// Copies `rows` rows of `width` floats.
inline void copy_floats(Rows to, const float* from, size_t from_stride, size_t rows, size_t width) {
  for (size_t row = 0; row < rows; ++row) {
    copy_bytes(reinterpret_cast<std::byte*>(to[row]),
               reinterpret_cast<const std::byte*>(from + row * from_stride), width * sizeof(float));
  }
}

}  // namespace rlcore
