#include "kernels/dense.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rlcore {
namespace {

constexpr size_t kLineFloats = kCacheLine / sizeof(float);

// Written as whole rows in and whole rows out, which compilers turn into shuffles.
void transpose_4x4(const float* from, size_t from_stride, float* to, size_t to_stride) {
  using Four = float __attribute__((vector_size(16)));
  Four rows[4];
  for (size_t k = 0; k < 4; ++k) std::memcpy(&rows[k], from + k * from_stride, sizeof(Four));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  const Four a = low(rows[0], rows[2]), b = low(rows[1], rows[3]);
  const Four c = high(rows[0], rows[2]), d = high(rows[1], rows[3]);
  const Four columns[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
  for (size_t k = 0; k < 4; ++k) std::memcpy(to + k * to_stride, &columns[k], sizeof(Four));
}

// Also zeroes the padding, so that no stray subnormal or NaN slows the products down.
void transpose(const Net::Layer& layer, Rows to, size_t padded) {
  const size_t inputs = layer.inputs;
  // A cache line of each row at a time, so that none is fetched twice.
  for (size_t o = 0; o < layer.outputs; o += kLineFloats) {
    const float* from = layer.weight + o * inputs;
    const size_t block = std::min(kLineFloats, layer.outputs - o);
    size_t i = 0;
    for (; block == kLineFloats && i + 4 <= inputs; i += 4) {
      for (size_t k = 0; k < kLineFloats; k += 4)
        transpose_4x4(from + k * inputs + i, inputs, to[i] + o + k, to.stride);
    }
    for (; i < inputs; ++i) {
      for (size_t k = 0; k < block; ++k) to[i][o + k] = from[k * inputs + i];
    }
  }
  for (size_t i = 0; padded > layer.outputs && i < layer.inputs; ++i)
    std::fill(to[i] + layer.outputs, to[i] + padded, 0.0f);
}

void copy_padded(float* to, const float* from, size_t width, size_t padded) {
  std::copy_n(from, width, to);
  std::fill(to + width, to + padded, 0.0f);
}

}  // namespace

size_t Net::parameters() const {
  size_t count = 0;
  for (const Layer& layer : layers) count += (layer.inputs + 1) * layer.outputs;
  return count;
}

bool Net::same_shape(const Net& other) const {
  return std::ranges::equal(layers, other.layers, [](const Layer& a, const Layer& b) {
    return a.inputs == b.inputs && a.outputs == b.outputs;
  });
}

float* thread_scratch(size_t floats) {
  thread_local FloatBuffer scratch;
  return scratch.reserve(floats);
}

void PackedNet::lay_out() {
  levels_.clear();
  places_.clear();
  size_t in_tile = 0;
  for (size_t index = 0; index <= net_.layers.size(); ++index) {
    const size_t width = index ? net_.layers[index - 1].outputs : net_.inputs();
    const size_t padded = round_up(width, vector_ops().lanes);
    // A stride that is a large power of two would put a whole panel in a few cache sets.
    const size_t stride = padded % 128 == 0 ? padded + kLineFloats : padded;
    levels_.push_back({width, padded, stride, in_tile});
    in_tile += kTileRows * stride;
  }
  packed_floats_ = gradient_floats_ = 0;
  const auto take = [](size_t& total, size_t floats) {
    return std::exchange(total, total + round_up(floats, kLineFloats));
  };
  for (size_t l = 0; l < net_.layers.size(); ++l) {
    const Level &in = levels_[l], &out = levels_[l + 1];
    places_.push_back(
        {take(packed_floats_, in.width * out.stride), take(packed_floats_, out.padded),
         take(packed_floats_, out.width * in.stride),
         take(gradient_floats_, is_sideways(l) ? in.width * out.padded : out.width * in.padded),
         take(gradient_floats_, out.padded)});
  }
}

void PackedNet::pack(const Net& net, bool for_backward) {
  net_ = net;
  lay_out();
  float* packed = packed_.reserve(packed_floats_);
  for (size_t l = 0; l < net.layers.size(); ++l) {
    const Net::Layer& layer = net.layers[l];
    const Level &in = levels_[l], &out = levels_[l + 1];
    transpose(layer, {packed + places_[l].transposed, out.stride}, out.padded);
    copy_padded(packed + places_[l].bias, layer.bias, out.width, out.padded);
    for (size_t o = 0; for_backward && o < out.width; ++o) {
      copy_padded(packed + places_[l].weight + o * in.stride, layer.weight + o * in.width, in.width,
                  in.padded);
    }
  }
}

void PackedNet::forward(float* tile, size_t rows) const {
  const VectorOps& ops = vector_ops();
  for (size_t l = 0; l < places_.size(); ++l) {
    const Rows in = level(tile, l), out = level(tile, l + 1);
    const size_t columns = levels_[l + 1].padded;
    const Net::Layer& layer = net_.layers[l];
    if (l + 1 == places_.size() && 4 * layer.outputs <= ops.lanes &&
        layer.inputs % ops.lanes == 0) {
      return ops.multiply_narrow({.rows = rows,
                                  .depth = layer.inputs,
                                  .columns = layer.outputs,
                                  .a = in.data,
                                  .a_row = in.stride,
                                  .a_step = 1,
                                  .b = layer.weight,
                                  .b_row = layer.inputs,
                                  .start = layer.bias,
                                  .start_row = 0,
                                  .c = out.data,
                                  .c_row = out.stride});
    }
    ops.multiply({.rows = rows,
                  .depth = levels_[l].width,
                  .columns = columns,
                  .a = in.data,
                  .a_row = in.stride,
                  .a_step = 1,
                  .b = packed_.data() + places_[l].transposed,
                  .b_row = out.stride,
                  .start = packed_.data() + places_[l].bias,
                  .start_row = 0,
                  .c = out.data,
                  .c_row = out.stride});
    if (l + 1 < places_.size()) ops.activate(net_.activation, out.data, rows, columns, out.stride);
  }
}

void PackedNet::backward(float* tile, float* slopes, size_t rows, float* gradients, bool fresh,
                         bool to_input) const {
  static constexpr float kOne = 1;
  const VectorOps& ops = vector_ops();
  ops.zero_padding(input(tile).data, rows, levels_.front().width, levels_.front().stride);
  ops.zero_padding(output(slopes).data, rows, levels_.back().width, levels_.back().stride);
  for (size_t l = places_.size(); l-- > 0;) {
    const Level &in = levels_[l], &out = levels_[l + 1];
    const Rows values = level(tile, l), later = level(slopes, l + 1), earlier = level(slopes, l);
    if (gradients) {
      float *weight = gradients + places_[l].weight_gradient,
            *bias = gradients + places_[l].bias_gradient;
      const bool sideways = is_sideways(l);
      const Rows down = sideways ? values : later, across = sideways ? later : values;
      const size_t columns = (sideways ? out : in).padded;
      ops.multiply({.rows = (sideways ? in : out).width,
                    .depth = rows,
                    .columns = columns,
                    .a = down.data,
                    .a_row = 1,
                    .a_step = down.stride,
                    .b = across.data,
                    .b_row = across.stride,
                    .start = fresh ? nullptr : weight,
                    .start_row = columns,
                    .c = weight,
                    .c_row = columns});
      ops.multiply({.rows = 1,
                    .depth = rows,
                    .columns = out.padded,
                    .a = &kOne,
                    .a_row = 0,
                    .a_step = 0,
                    .b = later.data,
                    .b_row = later.stride,
                    .start = fresh ? nullptr : bias,
                    .start_row = 0,
                    .c = bias,
                    .c_row = 0});
    }
    if (l == 0 && !to_input) return;
    ops.multiply({.rows = rows,
                  .depth = out.width,
                  .columns = in.padded,
                  .a = later.data,
                  .a_row = later.stride,
                  .a_step = 1,
                  .b = packed_.data() + places_[l].weight,
                  .b_row = in.stride,
                  .start = nullptr,
                  .start_row = 0,
                  .c = earlier.data,
                  .c_row = earlier.stride});
    if (l > 0)
      ops.apply_slope(net_.activation, earlier.data, values.data, rows, in.padded, in.stride);
  }
}

void PackedNet::keep_rows(float* tile, std::span<const size_t> rows) const {
  for (size_t index = 1; index + 1 < levels_.size(); ++index) {
    const Rows values = level(tile, index);
    for (size_t k = 0; k < rows.size(); ++k) {
      if (rows[k] != k) std::copy_n(values[rows[k]], levels_[index].padded, values[k]);
    }
  }
}

void PackedNet::unpack(const float* gradients, size_t layer, float* weight, float* bias) const {
  const Level &in = levels_[layer], &out = levels_[layer + 1];
  const float* rows = gradients + places_[layer].weight_gradient;
  if (is_sideways(layer)) {
    for (size_t o = 0; o < out.width; ++o) {
      for (size_t i = 0; i < in.width; ++i) weight[o * in.width + i] = rows[i * out.padded + o];
    }
  } else if (in.width == in.padded) {
    std::copy_n(rows, out.width * in.width, weight);
  } else {
    for (size_t o = 0; o < out.width; ++o)
      std::copy_n(rows + o * in.padded, in.width, weight + o * in.width);
  }
  std::copy_n(gradients + places_[layer].bias_gradient, out.width, bias);
}

}  // namespace rlcore
