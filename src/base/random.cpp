#include "base/random.h"

#include <array>
#include <cstddef>

namespace rlcore {
namespace {

// A hash whose multiplier moves on with each word.
struct RollingHash {
  uint32_t multiplier, growth;

  uint32_t operator()(uint32_t word) {
    word ^= multiplier;
    multiplier *= growth;
    word *= multiplier;
    return word ^ word >> 16;
  }
};

// Equals numpy.random.SeedSequence(seed).generate_state(4, uint64).
std::array<uint64_t, 4> expand_seed(uint64_t seed) {
  std::array<uint32_t, 4> pool{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  RollingHash absorb{0x43b0d7e5, 0x931e8875};
  for (uint32_t& word : pool) word = absorb(word);
  for (size_t from = 0; from < pool.size(); ++from) {
    for (size_t to = 0; to < pool.size(); ++to) {
      if (from == to) continue;
      const uint32_t mixed = 0xca01f9dd * pool[to] - 0x4973f715 * absorb(pool[from]);
      pool[to] = mixed ^ mixed >> 16;
    }
  }
  RollingHash emit{0x8b51f9dd, 0x58f38ded};
  std::array<uint64_t, 4> words{};
  for (size_t half = 0; half < 8; ++half) {
    words[half / 2] |= uint64_t{emit(pool[half % 4])} << (half % 2 * 32);
  }
  return words;
}

}  // namespace

Pcg64 seeded_generator(uint64_t seed) {
  const auto words = expand_seed(seed);
  const __uint128_t increment = (__uint128_t{words[2]} << 64 | words[3]) << 1 | 1,
                    state = increment + (__uint128_t{words[0]} << 64 | words[1]);
  Pcg64 rng({static_cast<uint64_t>(state), static_cast<uint64_t>(state >> 64),
             static_cast<uint64_t>(increment), static_cast<uint64_t>(increment >> 64)});
  // NumPy's seeding ends with one step.
  rng.uniform(0, 1);
  return rng;
}

}  // namespace rlcore
