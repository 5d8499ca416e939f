// Compiled once per instruction set, with multiplies and adds fused where it can.
#include <cstdint>
#include <utility>

#include "base/simd.h"
#include "kernels/vector_ops.h"

namespace rlcore::RLCORE_ISA {
namespace {

constexpr size_t kFloats = 2 * kLanes;
typedef float Floats __attribute__((vector_size(kFloats * 4)));
typedef float StoredFloats __attribute__((vector_size(kFloats * 4), aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(kFloats * 4)));

// A block of sums that fills the registers, with room for a row of b and one value of a.
constexpr size_t kBlockRows = 6, kBlockVectors = kLanes == 8 ? 4 : 2;

constexpr size_t kDeepPanel = 64;

inline Floats load(const float* from) { return *reinterpret_cast<const StoredFloats*>(from); }
inline void store(float* to, Floats values) { *reinterpret_cast<StoredFloats*>(to) = values; }
inline Floats all(float value) { return value - Floats{}; }

template <size_t kRows, size_t kVectors>
[[gnu::noinline]] void multiply_block(const Product& p, size_t row, size_t column) {
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      sums[r][v] =
          p.start ? load(p.start + (row + r) * p.start_row + column + v * kFloats) : Floats{};
    }
  }
  const size_t a_row = p.a_row, a_step = p.a_step, b_row = p.b_row;
  const float *a = p.a + row * a_row, *b = p.b + column;
#pragma GCC unroll 2
  for (size_t k = p.depth; k > 0; --k, a += a_step, b += b_row) {
    Floats right[kVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) right[v] = load(b + v * kFloats);
#pragma GCC unroll 8
    for (size_t r = 0; r < kRows; ++r) {
      const Floats left = all(a[r * a_row]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] += left * right[v];
    }
  }
  float* c = p.c + row * p.c_row + column;
  const size_t c_row = p.c_row;
#pragma GCC unroll 8
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) store(c + r * c_row + v * kFloats, sums[r][v]);
  }
}

// Down one panel of b, which stays in L1 while the rows of a pass.
template <size_t kVectors, size_t kRows = kVectors == 1 ? 8 : kBlockRows>
void multiply_panel(const Product& p, size_t column, size_t row = 0) {
  // A wide b may be in another core's cache, so each block asks for its share of the next panel.
  const size_t next = column + kVectors * kFloats;
  const size_t ahead = p.depth > kDeepPanel && next < p.columns ? p.depth * kRows / p.rows + 1 : 0;
  for (size_t asked = 0; row + kRows <= p.rows; row += kRows) {
    for (const size_t until = asked + ahead; asked < until && asked < p.depth; ++asked)
      __builtin_prefetch(p.b + asked * p.b_row + next, 0, 2);
    multiply_block<kRows, kVectors>(p, row, column);
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_panel<kVectors, kRows - 1>(p, column, row);
  }
}

void multiply(const Product& p) {
  size_t column = 0;
  if (p.rows <= 2) {
    // Too few rows to hide the latency of a sum, so more columns do.
    for (; column + 4 * kFloats <= p.columns; column += 4 * kFloats)
      multiply_panel<4, 2>(p, column);
  }
  for (; column + kBlockVectors * kFloats <= p.columns; column += kBlockVectors * kFloats)
    multiply_panel<kBlockVectors>(p, column);
  for (; column < p.columns; column += kFloats) multiply_panel<1>(p, column);
}

template <size_t... kLane>
constexpr Words lane_numbers(std::index_sequence<kLane...>) {
  return Words{kLane...};
}
constexpr Words kLaneNumbers = lane_numbers(std::make_index_sequence<kFloats>());

// The sums of neighbouring lanes: those of a in the first half, and those of b in the second.
template <size_t... kLane>
inline Floats add_pairs(Floats a, Floats b, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, 2 * kLane...) +
         __builtin_shufflevector(a, b, (2 * kLane + 1)...);
#else
  return __builtin_shuffle(a, b, Words{2 * kLane...}) +
         __builtin_shuffle(a, b, Words{(2 * kLane + 1)...});
#endif
}

// Four rows at once, whose lanes are then summed together.
void multiply_narrow(const Product& p) {
  const auto fold = [](Floats a, Floats b) {
    return add_pairs(a, b, std::make_index_sequence<kFloats>());
  };
  for (size_t first = 0; first < p.rows; first += 4) {
    const size_t count = p.rows - first < 4 ? p.rows - first : 4;
    const float* a[4];
    for (size_t r = 0; r < 4; ++r) a[r] = p.a + (first + (r < count ? r : 0)) * p.a_row;
    for (size_t column = 0; column < p.columns; ++column) {
      Floats sums[4] = {};
      for (size_t k = 0; k < p.depth; k += kFloats) {
        const Floats weights = load(p.b + column * p.b_row + k);
#pragma GCC unroll 4
        for (size_t r = 0; r < 4; ++r) sums[r] += load(a[r] + k) * weights;
      }
      Floats totals = fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
      for (size_t left = kFloats / 4; left > 1; left /= 2) totals = fold(totals, totals);
      totals += p.start[column];
#pragma GCC unroll 4
      for (size_t r = 0; r < 4; ++r) {
        if (r < count) p.c[(first + r) * p.c_row + column] = totals[r];
      }
    }
  }
}

void zero_padding(float* values, size_t rows, size_t width, size_t stride) {
  const auto real = static_cast<uint32_t>(width % kFloats);
  float* last = values + width - real;
  for (size_t row = 0; real && row < rows; ++row, last += stride)
    store(last, kLaneNumbers < real ? load(last) : Floats{});
}

// exp(2x) is power * (1 + 2 * half_rest), for |x| below 43.
struct Exponential {
  Floats power, half_rest;
};

inline Exponential exp_of_twice(Floats x) {
  constexpr float kLn2 = 0.69314718f;
  // Adding this leaves a whole number, plus a float's exponent bias, in the low bits.
  constexpr float kShift = 0x1.8p23f + 127;
  const Floats shifted = x * (2 / kLn2) + kShift;
  const Floats r = x - (shifted - kShift) * (kLn2 / 2);
  const Floats series =
      1 + r * (1 + r * (2.0f / 3 + r * (1.0f / 3 + r * (2.0f / 15 + r * (2.0f / 45)))));
  return {(Floats)((Words)shifted << 23), r * series};
}

// As e / (e + 2) with e = exp(2x) - 1, which keeps its relative accuracy near 0. NaN stays NaN.
inline Floats tanh(Floats x, Floats low, Floats high) {
  x = low > x ? low : x;
  const auto [power, half_rest] = exp_of_twice(high < x ? high : x);
  const Floats half_e = power * half_rest + (power * 0.5f - 0.5f);
  return half_e / (half_e + 1);
}

// Against a constant, GCC compares and blends where one instruction for the minimum would do.
inline Floats hidden(float value) {
  volatile float kept = value;
  return all(kept);
}

template <class Change>
inline void each_vector(float* values, size_t rows, size_t columns, size_t stride, Change change) {
  if (stride == columns) columns *= rows, rows = 1;
  for (size_t row = 0; row < rows; ++row) {
    size_t at = row * stride;
    const size_t end = at + columns;
    // Four at once, since one alone is a long chain of dependent steps.
    for (; at + 4 * kFloats <= end; at += 4 * kFloats) {
      Floats changed[4];
#pragma GCC unroll 4
      for (size_t v = 0; v < 4; ++v)
        changed[v] = change(load(values + at + v * kFloats), at + v * kFloats);
#pragma GCC unroll 4
      for (size_t v = 0; v < 4; ++v) store(values + at + v * kFloats, changed[v]);
    }
    for (; at < end; at += kFloats) store(values + at, change(load(values + at), at));
  }
}

void activate(Activation kind, float* values, size_t rows, size_t columns, size_t stride) {
  if (kind == Activation::kTanh) {
    const Floats low = hidden(-9.1f), high = hidden(9.1f);
    each_vector(values, rows, columns, stride,
                [=](Floats x, size_t) { return tanh(x, low, high); });
  } else {
    each_vector(values, rows, columns, stride,
                [](Floats x, size_t) { return x < 0 ? Floats{} : x; });
  }
}

void apply_slope(Activation kind, float* gradients, const float* outputs, size_t rows,
                 size_t columns, size_t stride) {
  if (kind == Activation::kTanh) {
    each_vector(gradients, rows, columns, stride, [=](Floats gradient, size_t at) {
      return gradient * (1 - load(outputs + at) * load(outputs + at));
    });
  } else {
    each_vector(gradients, rows, columns, stride, [=](Floats gradient, size_t at) {
      return load(outputs + at) <= 0 ? Floats{} : gradient;
    });
  }
}

// Sideways, with a lane for each row, since there are few columns and they have to be summed.
void log_softmax(float* logits, float* probabilities, size_t rows, size_t columns, size_t stride) {
  const Floats least = hidden(-43);
  const auto exp = [=](Floats x) {
    const auto [power, half_rest] = exp_of_twice(least > x * 0.5f ? least : x * 0.5f);
    return power + (power + power) * half_rest;
  };
  for (size_t first = 0; first < rows; first += kFloats) {
    const size_t lanes = rows - first < kFloats ? rows - first : kFloats;
    const auto column = [&](size_t c) {
      Floats values;
      for (size_t lane = 0; lane < kFloats; ++lane)
        values[lane] = logits[(first + (lane < lanes ? lane : 0)) * stride + c];
      return values;
    };
    Floats largest = column(0), total{};
    for (size_t c = 1; c < columns; ++c) largest = column(c) > largest ? column(c) : largest;
    for (size_t c = 0; c < columns; ++c) total += exp(column(c) - largest);

    // total = 2^n * m with m within a factor of sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m +
    // 1)).
    const Words exponent = ((Words)total + 0x004afb0d) >> 23;
    const Floats m = (Floats)((Words)total - ((exponent - 127) << 23)), s = (m - 1) / (m + 1),
                 z = s * s;
    const Floats n = (Floats)(exponent | 0x4b000000) - (0x1p23f + 127);
    // The last term passes a NaN on.
    const Floats log_total =
        n * 0.69314718f + s * (2 + z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7)))) + total * 0;
    for (size_t c = 0; c < columns; ++c) {
      const Floats log_probs = (column(c) - largest) - log_total, shares = exp(log_probs);
      for (size_t lane = 0; lane < lanes; ++lane) {
        logits[(first + lane) * stride + c] = log_probs[lane];
        probabilities[(first + lane) * stride + c] = shares[lane];
      }
    }
  }
}

void add(float* __restrict to, const float* __restrict from, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] += from[i];
}

double sum_of_squares(const float* values, size_t count) {
  Floats sums[4] = {};
  size_t i = 0;
  for (; i + 4 * kFloats <= count; i += 4 * kFloats) {
    for (size_t v = 0; v < 4; ++v)
      sums[v] += load(values + i + v * kFloats) * load(values + i + v * kFloats);
  }
  double total = 0;
  for (; i < count; ++i) total += values[i] * values[i];
  for (size_t lane = 0; lane < 4 * kFloats; ++lane) total += sums[lane / kFloats][lane % kFloats];
  return total;
}

void adam(const AdamStep& given, float* __restrict parameters, float* __restrict first,
          float* __restrict second, const float* __restrict gradients, size_t count) {
  // A dead unit's moments would decay into the subnormal range, which some CPUs take 100 times as
  // long over.
  constexpr float kNegligible = 1e-30f;
  const AdamStep step = given;
  for (size_t i = 0; i < count; ++i) {
    const float gradient = gradients[i] * step.gradient_scale;
    const float mean = first[i] + static_cast<float>(1 - kBeta1) * (gradient - first[i]);
    const float square =
        second[i] + static_cast<float>(1 - kBeta2) * (gradient * gradient - second[i]);
    parameters[i] -=
        step.step_size * mean / (__builtin_sqrtf(square * step.second_correction) + step.epsilon);
    first[i] = __builtin_fabsf(mean) < kNegligible ? 0 : mean;
    second[i] = square < kNegligible ? 0 : square;
  }
}

float burn(size_t operations) {
  constexpr size_t kChains = 12;
  Floats sums[kChains], total{};
  for (size_t c = 0; c < kChains; ++c) sums[c] = all(static_cast<float>(c));
  for (size_t round = operations / (2 * kChains * kFloats); round > 0; --round) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * 0.999f + 1.5f;
  }
  for (const Floats& sum : sums) total += sum;
  return total[0];
}

}  // namespace

const VectorOps& vector_ops() {
  static constexpr VectorOps kOps{
      kFloats,     multiply, multiply_narrow, zero_padding, activate, apply_slope,
      log_softmax, add,      sum_of_squares,  adam,         burn};
  return kOps;
}

}  // namespace rlcore::RLCORE_ISA
