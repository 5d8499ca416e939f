#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace rlcore {

using Slot = uint32_t;

// Sums of non-negative masses in borrowed memory, eight children to a node so that a node is one
// cache line. Parents are recomputed from their children, so rounding never accumulates. The caller
// provides any locking.
class SumTree {
 public:
  static constexpr size_t kFanOut = 8;

  static size_t bytes_needed(size_t leaves, bool track_smallest);
  // Zeroed memory is an empty tree.
  SumTree(std::byte* memory, size_t leaves, bool track_smallest);

  double total() const { return sums_.back()[0]; }
  // The least mass above zero. Needs `track_smallest`.
  double smallest() const { return least_.back()[0]; }
  double mass(Slot leaf) const { return sums_[0][leaf]; }
  std::span<double> leaves() const { return {sums_[0], widths_[0]}; }

  // Changes a leaf alone; a refresh that covers it must follow before the tree is read.
  void set(Slot leaf, double mass) { sums_[0][leaf] = mass; }
  // Recomputes the ancestors of these leaves, using up the list. O(count * log8 leaves).
  void refresh(std::span<Slot> leaves);
  // O(leaves).
  void refresh_all();

  // For each position in [0, total()], finds the leaf whose share of the running sum holds it,
  // never one of zero mass. Needs total() > 0, and uses up `positions`. O(count * log8 leaves).
  void find(std::span<double> positions, std::span<Slot> leaves) const;

  // The same among the leaves from `first` to `last`, wrapping round, for shares in [0, 1) of their
  // mass, which must be above 0. However small a part of the total that is, no other leaf is found.
  void find_between(Slot first, Slot last, std::span<const double> shares,
                    std::span<Slot> leaves) const;

 private:
  void recompute(size_t level, size_t node);

  // Level 0 is the leaves, which both share, and the last level is the root.
  std::vector<double*> sums_, least_;
  std::vector<size_t> widths_;
};

}  // namespace rlcore
