// Random numbers: NumPy's PCG64 for env parity, and a counter-based hash for everything else.
#pragma once

#include <cstdint>

#include "rlcore/interface.h"

namespace rlcore {

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
constexpr uint64_t mix_bits(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Draw number `counter` of the stream `key`. A draw is itself a good key for a sub-stream.
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  return mix_bits(key + (counter + 1) * 0x9e3779b97f4a7c15);
}

// In [0, 1).
[[gnu::always_inline]] constexpr double unit_interval(uint64_t bits) {
  return static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
}

// In [0, bound).
constexpr uint64_t below(uint64_t bits, uint64_t bound) {
  return static_cast<uint64_t>((static_cast<__uint128_t>(bits) * bound) >> 64);
}

// The generator of numpy.random.default_rng(seed).
Pcg64 seeded_generator(uint64_t seed);

}  // namespace rlcore
