// Vectors of doubles as wide as the instruction set that this source is being compiled for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>

namespace rlcore::RLCORE_ISA {

inline constexpr size_t kLanes = RLCORE_LANES;
inline constexpr double kPi = std::numbers::pi;

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
  typedef T in_memory __attribute__((vector_size(kLanes * sizeof(T)), aligned(1), may_alias));
};
template <class T>
using Vector = typename VectorOf<T>::type;

using Real = Vector<double>;
using Mask = decltype(Real{} < Real{});  // all ones where true

inline Real splat(double value) { return value - Real{}; }
inline Real abs(Real x) { return (Real)((Mask)x & INT64_MAX); }
inline Real clamp(Real x, Real low, Real high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Rounds to float32, for envs whose Python form computes or stores a value in it.
inline Real as_float32(Real x) {
  return __builtin_convertvector(__builtin_convertvector(x, Vector<float>), Real);
}

// Adding this pushes a value's fraction out of the mantissa, whose low bits are then the integer.
inline constexpr double kIntegerShift = 0x1.8p52;

// For magnitudes below 2^51. Before AVX-512 there is no instruction for it.
inline Real to_real(Vector<int64_t> x) {
  return (Real)(x + (Vector<int64_t>)splat(kIntegerShift)) - kIntegerShift;
}

// The same angle in [-pi, pi].
inline Real wrap_angle(Real x) {
  const Real turns = (x * (0.5 / kPi) + kIntegerShift) - kIntegerShift;
  return x - turns * (2 * kPi);
}

// The sum of (-z)^k / (2k + kFirst)! for k below 8, in a tree so that the products overlap.
template <int kFirst>
inline Real alternating_series(Real z) {
  struct Terms {
    double of[8];
  };
  constexpr Terms c = [] {
    Terms terms{{1}};
    for (int k = 1; k < 8; ++k) {
      terms.of[k] = -terms.of[k - 1] / ((2 * k + kFirst) * (2 * k + kFirst - 1));
    }
    return terms;
  }();
  const Real z2 = z * z;
  const Real low = (c.of[0] + c.of[1] * z) + z2 * (c.of[2] + c.of[3] * z);
  const Real high = (c.of[4] + c.of[5] * z) + z2 * (c.of[6] + c.of[7] * z);
  return low + z2 * z2 * high;
}

struct SinCos {
  Real sin, cos;
};

// Absolute error about 1e-15 for |x| up to 1e6.
[[gnu::always_inline]] inline SinCos sincos(Real x) {
  // pi/2 in two parts, the first short enough that its product with the quadrant is exact.
  constexpr double kHalfPiHead = 0x1.921fb544p0, kHalfPiTail = 0x1.0b4611a626331p-34;
  const Real shifted = x * (2 / kPi) + kIntegerShift;
  const Real quadrant = shifted - kIntegerShift;
  const Real r = (x - quadrant * kHalfPiHead) - quadrant * kHalfPiTail;
  const Real sin = r * alternating_series<1>(r * r), cos = alternating_series<0>(r * r);

  using Bits = Vector<uint64_t>;
  const Bits q = (Bits)shifted;
  const Bits swap = ((Bits)sin ^ (Bits)cos) & -(q & 1);
  return {(Real)((Bits)sin ^ swap ^ (q >> 1 << 63)),
          (Real)((Bits)cos ^ swap ^ ((q + 1) >> 1 << 63))};
}

// The same bits as sincos, sooner when every lane is within an eighth of a turn of 0.
[[gnu::always_inline]] inline SinCos sincos_of_small(Real x) {
  const Mask large = abs(x) > 0.78;
  int64_t any_large = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) any_large |= large[lane];
  if (any_large) [[unlikely]]
    return sincos(x);
  return {x * alternating_series<1>(x * x), alternating_series<0>(x * x)};
}

}  // namespace rlcore::RLCORE_ISA
