// Gradients over a batch, summed in an order that depends on the batch's size alone, and so not on
// the number of threads.
#pragma once

#include <algorithm>

#include "kernels/dense.h"

namespace rlcore {

inline size_t tile_count(size_t rows) { return (rows + kTileRows - 1) / kTileRows; }

// Consecutive tiles of a batch, which one thread works through.
class Shards {
 public:
  static constexpr size_t kMost = 8;

  void begin(const PackedNet& net, size_t rows) {
    // Each shard's gradient has to be written and then summed, which wide nets feel.
    const size_t tiles_each = net.gradient_floats() > kLargeGradient ? 2 : 1;
    net_ = &net, rows_ = rows, count_ = std::clamp<size_t>(tile_count(rows) / tiles_each, 1, kMost);
    // The padding between layers is summed too, so it must hold numbers.
    const size_t floats = count_ * net.gradient_floats();
    if (floats > cleared_) std::fill_n(memory_.reserve(floats), cleared_ = floats, 0.0f);
  }

  size_t count() const { return count_; }
  float* gradients(size_t shard) const { return memory_.data() + shard * net_->gradient_floats(); }

  // Calls visit(first row, rows, whether it is the first) for each of a shard's tiles.
  template <class Visit>
  void each_tile(size_t shard, Visit visit) const {
    const size_t tiles = tile_count(rows_), first = shard * tiles / count_;
    for (size_t tile = first; tile < (shard + 1) * tiles / count_; ++tile) {
      visit(tile * kTileRows, std::min(kTileRows, rows_ - tile * kTileRows), tile == first);
    }
  }

  // Writes the sum for each layer l to where place(l) says: a pair of weight and bias.
  template <class Place>
  void sum(Place place) const {
    for (size_t shard = 1; shard < count_; ++shard)
      vector_ops().add(gradients(0), gradients(shard), net_->gradient_floats());
    for (size_t layer = 0; layer < net_->net().layers.size(); ++layer) {
      const auto [weight, bias] = place(layer);
      net_->unpack(gradients(0), layer, weight, bias);
    }
  }

 private:
  static constexpr size_t kLargeGradient = 32'768;

  const PackedNet* net_ = nullptr;
  size_t rows_ = 0, count_ = 0, cleared_ = 0;
  FloatBuffer memory_;
};

}  // namespace rlcore
