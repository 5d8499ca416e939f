#include "replay/sum_tree.h"

#include <cmath>

#include "base/random.h"
#include "base/table.h"
#include "check.h"

using namespace rlcore;

namespace {

struct OwnedTree {
  explicit OwnedTree(size_t leaves)
      : memory(std::vector{SumTree::bytes_needed(leaves, true)}, 1),
        tree(memory.columns()[0].data, leaves, true) {}

  Slot find(double position) const {
    Slot leaf;
    tree.find({&position, 1}, {&leaf, 1});
    return leaf;
  }

  Table memory;
  SumTree tree;
};

}  // namespace

TEST(a_position_finds_the_first_leaf_whose_running_sum_passes_it) {
  for (size_t leaves : {1, 7, 8, 9, 64, 65, 700}) {
    OwnedTree owned(leaves);
    for (Slot leaf = 0; leaf < leaves; ++leaf) owned.tree.set(leaf, (leaf + 1) % 3);
    owned.tree.refresh_all();
    double before = 0;
    for (Slot leaf = 0; leaf < leaves; before += owned.tree.mass(leaf++)) {
      if (owned.tree.mass(leaf) == 0) continue;
      CHECK(owned.find(before) == leaf);
      CHECK(owned.find(before + owned.tree.mass(leaf) - 1e-9) == leaf);
    }
    CHECK(owned.tree.total() == before);
  }
}

TEST(only_leaves_with_mass_are_found_after_a_million_extreme_updates) {
  constexpr size_t kLeaves = 1000;
  OwnedTree owned(kLeaves);
  SumTree& tree = owned.tree;
  uint64_t draws = 0;
  const auto unit = [&] { return unit_interval(random_bits(1, draws++)); };
  for (int round = 0; round < 20'000; ++round) {
    std::vector<Slot> changed(50);
    for (Slot& leaf : changed) {
      leaf = static_cast<Slot>(unit() * kLeaves / 2);
      tree.set(leaf, unit() < 0.3 ? 0 : std::pow(10, 16 * unit() - 8));
    }
    tree.refresh(changed);
    for (double position :
         {0.0, unit() * tree.total(), std::nextafter(tree.total(), 0), tree.total()}) {
      CHECK(tree.mass(owned.find(position)) > 0);
    }
  }
  const double total = tree.total();
  double smallest = total;
  for (Slot leaf = 0; leaf < kLeaves; ++leaf) {
    if (tree.mass(leaf) > 0) smallest = std::fmin(smallest, tree.mass(leaf));
  }
  CHECK(tree.smallest() == smallest);
  tree.refresh_all();
  CHECK(tree.total() == total);
}
