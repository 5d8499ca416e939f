#include "replay/sum_tree.h"

#include <algorithm>

#include "base/table.h"

namespace rlcore {
namespace {

constexpr size_t kFanOut = SumTree::kFanOut;

std::vector<size_t> level_widths(size_t leaves) {
  std::vector<size_t> widths{leaves};
  do {
    widths.push_back((widths.back() + kFanOut - 1) / kFanOut);
  } while (widths.back() > 1);
  return widths;
}

size_t level_bytes(size_t width) { return round_up(width, kFanOut) * sizeof(double); }

// The child of `node` that holds `position`, which becomes the position within that child.
[[gnu::always_inline]] inline Slot descend(const double* level_below, Slot node, double& position) {
  const double* children = level_below + size_t{node} * kFanOut;
  double before[kFanOut] = {0};
  size_t child = 0;
  for (size_t c = 1; c < kFanOut; ++c) {
    before[c] = before[c - 1] + children[c - 1];
    child += before[c] <= position;
  }
  // Rounding can carry a position past the last child that has mass.
  while (children[child] == 0 && child > 0) --child;
  position -= before[child];
  return static_cast<Slot>(node * kFanOut + child);
}

}  // namespace

size_t SumTree::bytes_needed(size_t leaves, bool track_smallest) {
  size_t sums = 0;
  for (size_t width : level_widths(leaves)) sums += level_bytes(width);
  return track_smallest ? 2 * sums - level_bytes(leaves) : sums;
}

SumTree::SumTree(std::byte* memory, size_t leaves, bool track_smallest)
    : widths_(level_widths(leaves)) {
  const auto take = [&](size_t width) {
    auto* level = reinterpret_cast<double*>(memory);
    memory += level_bytes(width);
    return level;
  };
  for (size_t width : widths_) sums_.push_back(take(width));
  if (!track_smallest) return;
  least_.push_back(sums_[0]);
  for (size_t level = 1; level < widths_.size(); ++level) least_.push_back(take(widths_[level]));
}

inline void SumTree::recompute(size_t level, size_t node) {
  const double* c = sums_[level - 1] + node * kFanOut;
  sums_[level][node] = ((c[0] + c[2]) + (c[4] + c[6])) + ((c[1] + c[3]) + (c[5] + c[7]));
  if (least_.empty()) return;
  double least = 0;
  for (double child : std::span(least_[level - 1] + node * kFanOut, kFanOut)) {
    if (child > 0 && (least == 0 || child < least)) least = child;
  }
  least_[level][node] = least;
}

void SumTree::refresh(std::span<Slot> nodes) {
  for (size_t level = 1; level < widths_.size(); ++level) {
    if (widths_[level] <= nodes.size()) {
      // Every level from here up is narrower still, so the list is not needed again.
      for (size_t node = 0; node < widths_[level]; ++node) recompute(level, node);
      continue;
    }
    size_t kept = 0;
    for (Slot child : nodes) {
      const Slot parent = child / kFanOut;
      if (kept > 0 && nodes[kept - 1] == parent) continue;
      nodes[kept++] = parent;
      recompute(level, parent);
    }
    nodes = nodes.first(kept);
  }
}

void SumTree::refresh_all() {
  for (size_t level = 1; level < widths_.size(); ++level) {
    for (size_t node = 0; node < widths_[level]; ++node) recompute(level, node);
  }
}

// The whole batch descends one level at a time, so that its cache misses overlap.
void SumTree::find(std::span<double> positions, std::span<Slot> leaves) const {
  std::ranges::fill(leaves, 0);
  for (size_t level = widths_.size() - 1; level-- > 0;) {
    const double* sums = sums_[level];
    const double* next_level = level > 0 ? sums_[level - 1] : nullptr;
    for (size_t k = 0; k < leaves.size(); ++k) {
      leaves[k] = descend(sums, leaves[k], positions[k]);
      if (next_level) __builtin_prefetch(next_level + size_t{leaves[k]} * kFanOut);
    }
  }
}

void SumTree::find_between(Slot first, Slot last, std::span<const double> shares,
                           std::span<Slot> leaves) const {
  // The fewest whole subtrees that make up the range, and the running sum before each.
  std::vector<std::pair<size_t, Slot>> subtrees;
  std::vector<double> before{0};
  const auto take = [&](size_t level, size_t node) {
    if (sums_[level][node] == 0) return;
    subtrees.emplace_back(level, static_cast<Slot>(node));
    before.push_back(before.back() + sums_[level][node]);
  };
  const auto cover = [&](size_t begin, size_t end) {
    for (size_t level = 0; begin < end; ++level, begin /= kFanOut, end /= kFanOut) {
      while (begin < end && begin % kFanOut) take(level, begin++);
      while (begin < end && end % kFanOut) take(level, --end);
    }
  };
  cover(first, first <= last ? last + 1 : widths_[0]);
  if (first > last) cover(0, last + 1);

  for (size_t k = 0; k < leaves.size(); ++k) {
    double position = shares[k] * before.back();
    const size_t index =
        std::upper_bound(before.begin(), before.end() - 1, position) - before.begin() - 1;
    position -= before[index];
    auto [level, node] = subtrees[index];
    while (level-- > 0) node = descend(sums_[level], node, position);
    leaves[k] = node;
  }
}

}  // namespace rlcore
