// A whole MLP on one tile of rows at a time, so that its activations stay in cache.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/table.h"
#include "kernels/vector_ops.h"

namespace rlcore {

inline constexpr size_t kTileRows = 64;

// Floats that start on a cache line and are not initialised.
class FloatBuffer {
 public:
  // Keeps the memory, but not the contents, if there is already room.
  float* reserve(size_t count) {
    if (count > room_) lines_.reset(new Line[(count + kPerLine - 1) / kPerLine]), room_ = count;
    return data();
  }
  float* data() const { return reinterpret_cast<float*>(lines_.get()); }

 private:
  static constexpr size_t kPerLine = kCacheLine / sizeof(float);
  struct alignas(kCacheLine) Line {
    float values[kPerLine];
  };
  std::unique_ptr<Line[]> lines_;
  size_t room_ = 0;
};

// Borrowed parameters, laid out as torch's Linear has them.
struct Net {
  struct Layer {
    float *weight, *bias;
    size_t inputs, outputs;
  };

  size_t inputs() const { return layers.front().inputs; }
  size_t outputs() const { return layers.back().outputs; }
  size_t parameters() const;
  bool same_shape(const Net& other) const;

  std::vector<Layer> layers;
  Activation activation;
};

// Rows of floats that are `stride` apart.
struct Rows {
  float* data;
  size_t stride;

  float* operator[](size_t row) const { return data + row * stride; }
};

// A copy of a net's weights in the forms that the products want. Level 0 is the input, and level
// l + 1 the output of layer l. A tile is `tile_floats` of memory with kTileRows rows of every
// level.
class PackedNet {
 public:
  void pack(const Net& net, bool for_backward);

  const Net& net() const { return net_; }
  size_t multiply_adds_per_row() const { return net_.parameters(); }
  size_t tile_floats() const { return levels_.back().in_tile + kTileRows * levels_.back().stride; }
  size_t gradient_floats() const { return gradient_floats_; }

  Rows input(float* tile) const { return level(tile, 0); }
  Rows output(float* tile) const { return level(tile, levels_.size() - 1); }

  // From the input's real columns to every later level.
  void forward(float* tile, size_t rows) const;
  // From the real columns of output(slopes), a second tile, given the forward pass in `tile`. Adds
  // to `gradients` unless that is null, or if `fresh` overwrites it. Fills input(slopes) on
  // request.
  void backward(float* tile, float* slopes, size_t rows, float* gradients, bool fresh,
                bool to_input) const;
  // Moves these ascending rows of the hidden levels to the front, for a `backward` to the input
  // alone.
  void keep_rows(float* tile, std::span<const size_t> rows) const;
  // From the padded form that `backward` writes to one layer's weight and bias.
  void unpack(const float* gradients, size_t layer, float* weight, float* bias) const;

 private:
  struct Level {
    size_t width, padded, stride, in_tile;
  };
  struct Places {
    size_t transposed, bias, weight, weight_gradient, bias_gradient;
  };

  Rows level(float* tile, size_t index) const {
    return {tile + levels_[index].in_tile, levels_[index].stride};
  }
  // A weight's gradient is kept transposed where that pads less, as after a few inputs.
  bool is_sideways(size_t layer) const {
    const Level &in = levels_[layer], &out = levels_[layer + 1];
    return 3 * in.width * out.padded <= 2 * out.width * in.padded;
  }
  void lay_out();

  Net net_;
  std::vector<Level> levels_;
  std::vector<Places> places_;
  size_t packed_floats_ = 0, gradient_floats_ = 0;
  FloatBuffer packed_;
};

// Memory for the calling thread alone, kept from one call to the next.
float* thread_scratch(size_t floats);

}  // namespace rlcore
