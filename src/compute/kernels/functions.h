// Transcendental functions of float32 vectors, to a few units in the last place. Infinities and
// NaN give what the C library gives.
#pragma once

#include "compute/kernels/vectors.h"

namespace rlcore::RLCORE_ISA {

inline constexpr float kInfinity = __builtin_inff();

RLCORE_INLINE Floats clamp(Floats x, float low, float high) {
#if defined(__AVX512F__)
  // Against a constant, GCC would compare and blend. These give their second operand for a NaN.
  return _mm512_maskz_min_ps(-1, all(high), _mm512_maskz_max_ps(-1, all(low), x));
#else
  x = low > x ? all(low) : x;
  return high < x ? all(high) : x;
#endif
}

using Bits = Pack<uint32_t>;

RLCORE_INLINE Floats power_of_two(Words n) { return (Floats)(((Bits)n + 127) << 23); }

// exp(x) = 2^n (1 + rest).
struct Exponential {
  Words n;
  Floats rest;
};

RLCORE_INLINE Exponential split_exp(Floats x) {
  // Adding this leaves the nearest whole number in the low bits.
  constexpr float kShift = 0x1.8p23f;
  const Floats shifted = x * 1.44269504f + kShift, n = shifted - kShift;
  // log 2 in two parts, the first short enough that its product with n is exact.
  const Floats r = (x - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f, z = r * r;
  const Floats series = (0.5f + r * (1.0f / 6)) +
                        z * ((1.0f / 24 + r * (1.0f / 120)) + z * (1.0f / 720 + r * (1.0f / 5040)));
  return {(Words)((Bits)shifted - (Bits)all(kShift)), r + z * series};
}

RLCORE_INLINE Floats exp(Floats x) {
  const auto [n, rest] = split_exp(clamp(x, -104, 89));
  // In two factors, so that the result can overflow or be subnormal.
  return (1 + rest) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

RLCORE_INLINE Floats expm1(Floats x) {
  const auto [n, rest] = split_exp(clamp(x, -20, 89));
  const Floats half = power_of_two(n - 1);
  return 2 * (half * rest + (half - 0.5f));
}

// As e / (e + 2) with e = exp(2x) - 1, which keeps its relative accuracy near 0.
RLCORE_INLINE Floats tanh(Floats x) {
  constexpr float kLn2 = 0.69314718f, kShift = 0x1.8p23f + 127;
  x = clamp(x, -9.1f, 9.1f);
  const Floats shifted = x * (2 / kLn2) + kShift;
  const Floats r = x - (shifted - kShift) * (kLn2 / 2), power = (Floats)((Bits)shifted << 23);
  const Floats series =
      1 + r * (1 + r * (2.0f / 3 + r * (1.0f / 3 + r * (2.0f / 15 + r * (2.0f / 45)))));
  const Floats half_e = power * (r * series) + (power * 0.5f - 0.5f);
  return half_e / (half_e + 1);
}

RLCORE_INLINE Floats sigmoid(Floats x) {
  // At the upper limit the power is infinite, and the result 0.
  const auto [n, rest] = split_exp(clamp(-x, -87, 88.7f));
  return 1 / (1 + power_of_two(n) * (1 + rest));
}

RLCORE_INLINE Floats log(Floats x) {
  const auto subnormal = x < 0x1p-126f;
  const Bits bits = (Bits)(subnormal ? x * 0x1p23f : x);
  // x = 2^n m with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
  const Bits exponent = ((bits + 0x004afb0d) >> 23) - 127;
  const Floats m = (Floats)(bits - (exponent << 23)), s = (m - 1) / (m + 1), z = s * s;
  const Floats n = __builtin_convertvector((Words)exponent + (subnormal & -23), Floats);
  const Floats result =
      n * 0.69314718f + s * (2 + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9)))));
  const Floats outside = x == 0 ? all(-kInfinity) : all(__builtin_nanf(""));
  return x > 0 ? (x == kInfinity ? x : result) : outside;
}

// The quotient undoes the rounding of 1 + x.
RLCORE_INLINE Floats log1p(Floats x) {
  const Floats sum = 1 + x;
  return sum == 1 ? x : (x == kInfinity ? x : log(sum) * (x / (sum - 1)));
}

// Taylor's series near 0, and beyond that formula 7.1.26 of Abramowitz and Stegun.
RLCORE_INLINE Floats erf(Floats x) {
  x = clamp(x, -5, 5);
  const Floats size = x < 0 ? -x : x, z = x * x, t = 1 / (1 + 0.3275911f * size);
  const Floats near =
      1.12837917f * x *
      (1 +
       z * (-1.0f / 3 + z * (1.0f / 10 + z * (-1.0f / 42 + z * (1.0f / 216 - z * (1.0f / 1320))))));
  const Floats tail =
      t * (0.254829592f +
           t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const auto [n, rest] = split_exp(-z);
  const Floats far = 1 - tail * (power_of_two(n) * (1 + rest));
  return size < 0.5f ? near : (x < 0 ? -far : far);
}

}  // namespace rlcore::RLCORE_ISA
