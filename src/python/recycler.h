// New arrays over the memory of earlier ones that nothing refers to any more.
//
// The C library may hand large blocks back to the kernel as they are freed, and a pool then spends
// longer on page faults than on its envs. It also puts blocks of whole pages 16 bytes out of step,
// between which some processors copy several times slower, so these start on a cache line.
#pragma once

#include "python/leaf.h"

namespace rlcore {

class Recycler {
 public:
  // It keeps this many blocks at most.
  explicit Recycler(size_t blocks) : most_(blocks) {}

  // As Leaf::allocate.
  py::object allocate(const Leaf& leaf, size_t rows) {
    auto bytes = static_cast<npy_intp>(leaf.bytes() * rows);
    if (bytes < kSmallest) return leaf.allocate(static_cast<int64_t>(rows));
    bytes += kCacheLine;
    auto block = std::ranges::find_if(blocks_, [&](const py::object& each) {
      return each.ref_count() == 1 && PyArray_SIZE(as_array(each)) == bytes;
    });
    if (block == blocks_.end()) {
      if (blocks_.size() == most_) blocks_.erase(blocks_.begin());
      block = blocks_.insert(blocks_.end(), own(PyArray_SimpleNew(1, &bytes, NPY_UINT8)));
    }
    const auto start = reinterpret_cast<uintptr_t>(data_of(*block));
    std::byte* data = data_of(*block) + (round_up(start, kCacheLine) - start);
    return leaf.allocate(static_cast<int64_t>(rows), data, *block);
  }

 private:
  static constexpr npy_intp kSmallest = 1 << 13;

  size_t most_;
  std::vector<py::object> blocks_;
};

}  // namespace rlcore
