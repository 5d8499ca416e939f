#include "kernels/pass.h"

#include <utility>

#include "kernels/parallel.h"

namespace rlcore {
namespace {

// Transposing a weight costs about as much as this many multiply-adds.
constexpr size_t kPackingCost = 24;

}  // namespace

float* Pass::kept_tile(size_t net, size_t first_row) const {
  return kept_.data() +
         (net * tile_count(rows_) + first_row / kTileRows) * packed_[0].tile_floats();
}

void Pass::forward(std::span<const Net> nets, const float* input, size_t rows, float* output,
                   bool keep) {
  count_ = nets.size(), rows_ = rows;
  if (packed_.size() < count_) packed_.resize(count_), shards_.resize(count_);
  const size_t work = count_ * nets[0].parameters(), tiles = tile_count(rows);
  for_each_job(count_, kPackingCost * work,
               [&](size_t net) { packed_[net].pack(nets[net], keep); });
  if (keep) kept_.reserve(count_ * tiles * packed_[0].tile_floats());

  const size_t inputs = shape().inputs(), outputs = shape().outputs();
  for_each_job(count_ * tiles, rows * work, [&](size_t job) {
    const size_t index = job / tiles, first = job % tiles * kTileRows,
                 count = std::min(kTileRows, rows - first);
    const PackedNet& net = packed_[index];
    float* tile = keep ? kept_tile(index, first) : thread_scratch(net.tile_floats());
    copy_floats(net.input(tile), input + first * inputs, inputs, count, inputs);
    net.forward(tile, count);
    copy_floats({output + (index * rows + first) * outputs, outputs}, net.output(tile).data,
                net.output(tile).stride, count, outputs);
  });
}

void Pass::backward(const float* slope, float* input_slope, float* gradients) {
  const size_t inputs = shape().inputs(), outputs = shape().outputs(),
               parameters = shape().parameters();
  for (size_t net = 0; net < count_; ++net) shards_[net].begin(packed_[net], rows_);
  float* other_input_slopes =
      input_slopes_.reserve(input_slope ? (count_ - 1) * rows_ * inputs : 0);

  const size_t each = shards_[0].count();
  for_each_job(count_ * each, 2 * count_ * rows_ * parameters, [&](size_t job) {
    const size_t index = job / each;
    const PackedNet& net = packed_[index];
    float* slopes = thread_scratch(net.tile_floats());
    shards_[index].each_tile(job % each, [&](size_t first, size_t count, bool fresh) {
      copy_floats(net.output(slopes), slope + (index * rows_ + first) * outputs, outputs, count,
                  outputs);
      net.backward(kept_tile(index, first), slopes, count,
                   gradients ? shards_[index].gradients(job % each) : nullptr, fresh,
                   input_slope != nullptr);
      if (!input_slope) return;
      float* to = index == 0 ? input_slope : other_input_slopes + (index - 1) * rows_ * inputs;
      copy_floats({to + first * inputs, inputs}, net.input(slopes).data, net.input(slopes).stride,
                  count, inputs);
    });
  });

  for (size_t net = 1; input_slope && net < count_; ++net)
    vector_ops().add(input_slope, other_input_slopes + (net - 1) * rows_ * inputs, rows_ * inputs);
  if (!gradients) return;
  for_each_job(count_, kPackingCost * count_ * parameters, [&](size_t net) {
    float* to = gradients + net * parameters;
    shards_[net].sum([&](size_t index) {
      const Net::Layer& layer = shape().layers[index];
      float* weight = std::exchange(to, to + (layer.inputs + 1) * layer.outputs);
      return std::pair(weight, to - layer.outputs);
    });
  });
}

}  // namespace rlcore
