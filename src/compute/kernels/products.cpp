// Products of float32 matrices. One register-blocked loop serves all of them: it broadcasts items
// of one factor, which may so have any strides, against vectors of the other.
#include "compute/kernels/vectors.h"

namespace rlcore::RLCORE_ISA {
namespace {

// c[r][n] = bias[r] + start[r][n] + the sum over k of a[r * a_row + k * a_step] * b[k][n].
// `columns` is a multiple of the lanes. The sum is over `segments` runs of `depth`, which follow
// each other in b and are `a_segment` apart in a.
struct Product {
  int64_t rows, columns, depth, segments;
  const float* a;
  int64_t a_row, a_step, a_segment;
  const float* b;
  int64_t b_row;
  float* c;
  int64_t c_row;
  const float* start = nullptr;
  int64_t start_row = 0;
  const float* bias = nullptr;
  int64_t bias_row = 0;
  Epilogue epilogue = Epilogue::kNone;
  // The activations whose gradient the epilogue applies.
  const float* outputs = nullptr;
  int64_t outputs_row = 0;
};

struct Single {
  RLCORE_INLINE static Floats add(Floats sum, Floats a, Floats b) { return sum + a * b; }
};

#if defined(__AVX512BF16__)
// Each 32-bit item is two bfloat16 numbers that follow each other in the sum.
struct Paired {
  RLCORE_INLINE static Floats add(Floats sum, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
  }
};

// The 32 numbers of `first` and then `second`, rounded to bfloat16.
RLCORE_INLINE Floats halved(Floats first, Floats second) {
  return (Floats)_mm512_cvtne2ps_pbh(second, first);
}

struct Zipped {
  static constexpr int of(size_t lane) { return lane / 2 + lane % 2 * kFloats; }
};

// The output's items are pairs of the two inputs' items, in bfloat16.
void pair(const Call& call) {
  const Array<float> out(call, 0), a(call, 1), b(call, 2);
  for (int64_t line = 0; line < call.instruction.sizes[1]; ++line) {
    for (int64_t at = 0; at < call.count; at += kFloats) {
      const int64_t some = least(kFloats, call.count - at);
      const auto both = (Pack<int16_t>)halved(load(a.data + line * a.stride(1) + at, some),
                                              load(b.data + line * b.stride(1) + at, some));
      store(out.data + line * out.stride(1) + at, (Floats)shuffle<Zipped>(both, both), some);
    }
  }
}

// A vector of pairs, from `count` numbers and then zeros.
RLCORE_INLINE Floats load_halved(const float* from, int64_t count) {
  const int64_t first = least(kFloats, count), second = least(kFloats, count - first);
  return halved(load(from, first), load(from + first, second));
}

// The same, of neighbours along axis 0 of one input.
void pair_neighbours(const Call& call) {
  const Array<float> out(call, 0), in(call, 1);
  for (int64_t line = 0; line < call.instruction.sizes[1]; ++line) {
    for (int64_t at = 0; at < call.count; at += kFloats) {
      const int64_t some = least(kFloats, call.count - at);
      store(out.data + line * out.stride(1) + at,
            load_halved(in.data + line * in.stride(1) + 2 * at, 2 * some), some);
    }
  }
}
#endif

template <int64_t kRows, int64_t kVectors, class Visit>
RLCORE_INLINE void for_each_sum(Floats (&sums)[kRows][kVectors], Visit visit) {
#pragma GCC unroll 8
  for (int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kFloats);
  }
}

template <class Items, int64_t kRows, int64_t kVectors>
[[gnu::noinline, gnu::flatten]] void multiply_block(const Product& p, int64_t row, int64_t column) {
  Floats sums[kRows][kVectors];
  if (p.bias) {
    const float* bias = p.bias + row * p.bias_row;
    for_each_sum(sums, [&](Floats& sum, int64_t r, int64_t) { sum = all(bias[r * p.bias_row]); });
  } else {
    for_each_sum(sums, [](Floats& sum, int64_t, int64_t) { sum = Floats{}; });
  }
  if (p.start) {
    const float* start = p.start + row * p.start_row + column;
    for_each_sum(
        sums, [&](Floats& sum, int64_t r, int64_t n) { sum += load(start + r * p.start_row + n); });
  }
  const int64_t a_row = p.a_row, a_step = p.a_step, b_row = p.b_row;
  const float* b = p.b + column;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* a = p.a + row * a_row + segment * p.a_segment;
#pragma GCC unroll 2
    for (int64_t k = p.depth; k > 0; --k, a += a_step, b += b_row) {
      Floats right[kVectors];
#pragma GCC unroll 4
      for (int64_t v = 0; v < kVectors; ++v) right[v] = load(b + v * kFloats);
      for_each_sum(sums, [&](Floats& sum, int64_t r, int64_t n) {
        sum = Items::add(sum, all(a[r * a_row]), right[n / kFloats]);
      });
    }
  }
  float* c = p.c + row * p.c_row + column;
  const int64_t c_row = p.c_row, outputs_row = p.outputs_row;
  const auto finish = [&](auto last) {
    for_each_sum(sums, [&](Floats& sum, int64_t r, int64_t n) {
      store(c + r * c_row + n, last(sum, (row + r) * outputs_row + column + n));
    });
  };
  const float* y = p.outputs;
  if (p.epilogue == Epilogue::kNone) {
    finish([](Floats sum, int64_t) { return sum; });
  } else if (p.epilogue == Epilogue::kRelu) {
    finish([](Floats sum, int64_t) { return sum < 0 ? Floats{} : sum; });
  } else if (p.epilogue == Epilogue::kReluGradient) {
    finish([=](Floats sum, int64_t at) { return load(y + at) <= 0 ? Floats{} : sum; });
  } else {
    finish([=](Floats sum, int64_t at) { return sum * (1 - load(y + at) * load(y + at)); });
  }
}

// A block of sums fills the registers, with room for a row of b and one item of a.
constexpr int64_t kBlockVectors = kFloats == 16 ? 4 : 2;

// Down one panel of b, which stays in cache while the rows of a pass.
template <class Items, int64_t kVectors, int64_t kRows = kVectors == kBlockVectors ? 6 : 8>
void multiply_panel(const Product& p, int64_t column, int64_t row = 0) {
  for (; row + kRows <= p.rows; row += kRows)
    multiply_block<Items, kRows, kVectors>(p, row, column);
  if constexpr (kRows > 1) {
    if (row < p.rows) multiply_panel<Items, kVectors, (kRows > 4 ? 4 : kRows - 1)>(p, column, row);
  }
}

template <class Items, int64_t kVectors = kBlockVectors>
void multiply_panels(const Product& p, int64_t column = 0) {
  for (; column + kVectors * kFloats <= p.columns; column += kVectors * kFloats)
    multiply_panel<Items, kVectors>(p, column);
  if constexpr (kVectors > 1) {
    if (column < p.columns) multiply_panels<Items, kVectors - 1>(p, column);
  }
}

// Sums over axis 1, with axis 2 for the rows. The operands are c, a and b, and optionally the bias,
// the start and the outputs. Axis 0 is padded.
template <class Items>
void multiply(const Call& call) {
  const Array<float> c(call, 0), a(call, 1), b(call, 2);
  const Array<float> bias(call, 3), start(call, 4), outputs(call, 5);
  const Instruction& in = call.instruction;
  multiply_panels<Items>({.rows = in.sizes[2],
                          .columns = call.count,
                          .depth = in.sizes[1],
                          .segments = 1,
                          .a = a.data,
                          .a_row = a.stride(2),
                          .a_step = a.stride(1),
                          .a_segment = 0,
                          .b = b.data,
                          .b_row = b.stride(1),
                          .c = c.data,
                          .c_row = c.stride(2),
                          .start = start.data,
                          .start_row = start.stride(2),
                          .bias = bias.data,
                          .bias_row = bias.stride(2),
                          .epilogue = in.epilogue,
                          .outputs = outputs.data,
                          .outputs_row = outputs.stride(2)});
}

// Sums over axes 0 and 3: c[m][n] += a[t][m][l] b[t][n][l], with n on axis 1 and m on axis 2. The
// rows of c are padded, and axis 0 is at most 96 long. This is a weight's gradient, for which b has
// to be transposed.
template <class Items>
void outer(const Call& call) {
  constexpr bool kPaired = !std::is_same_v<Items, Single>;
  constexpr int64_t kColumns = kBlockVectors * kFloats, kDepth = 96, kPerItem = 1 + kPaired;
  constexpr int64_t kRows = kPaired ? 96 : INT32_MAX;
  const Array<float> c(call, 0), a(call, 1), b(call, 2);
  const int32_t* sizes = call.instruction.sizes;
  const int64_t count = call.count, depth = (count + kPerItem - 1) / kPerItem;
  const auto read = [=](const float* line, int64_t item) {
#if defined(__AVX512BF16__)
    if constexpr (kPaired) return load_halved(line + 2 * item, count - 2 * item);
#endif
    return load(line + item, least(kFloats, count - item));
  };
  alignas(kBytes) float panel[(kDepth + kFloats) * kColumns];
  alignas(kBytes) float halves[kPaired ? kRows * (kDepth + kFloats) : 1];

  for (int64_t t = 0, most = kDepth / depth; t < sizes[3]; t += most) {
    const int64_t segments = least(most, sizes[3] - t);
    for (int64_t n = 0; n < sizes[1]; n += kColumns) {
      const int64_t columns = least(kColumns, sizes[1] - n);
      const int64_t padded = (columns + kFloats - 1) / kFloats * kFloats;
      for (int64_t s = 0; s < segments; ++s) {
        for (int64_t column = 0; column < columns; column += kFloats) {
          const float* lines = b.data + (t + s) * b.stride(3) + (n + column) * b.stride(1);
          const int64_t next = b.stride(1), real = columns - column;
          for (int64_t item = 0; item < depth; item += kFloats) {
            Floats square[kFloats];
#pragma GCC unroll 16
            for (int64_t r = 0; r < kFloats; ++r)
              square[r] = r < real ? read(lines + r * next, item) : Floats{};
            transpose(square);
#pragma GCC unroll 16
            for (int64_t r = 0; r < kFloats; ++r)
              store(panel + (s * depth + item + r) * padded + column, square[r]);
          }
        }
      }
      for (int64_t m = 0; m < sizes[2]; m += kRows) {
        float* to = c.data + m * c.stride(2) + n;
        Product p{.rows = least(kRows, sizes[2] - m),
                  .columns = padded,
                  .depth = depth,
                  .segments = segments,
                  .a = a.data + t * a.stride(3) + m * a.stride(2),
                  .a_row = a.stride(2),
                  .a_step = 1,
                  .a_segment = a.stride(3),
                  .b = panel,
                  .b_row = padded,
                  .c = to,
                  .c_row = c.stride(2),
                  .start = call.fresh && t == 0 ? nullptr : to,
                  .start_row = c.stride(2)};
        if constexpr (kPaired) {
          for (int64_t r = 0; r < p.rows; ++r) {
            for (int64_t s = 0; s < segments; ++s) {
              for (int64_t item = 0; item < depth; item += kFloats) {
                store(halves + r * (kDepth + kFloats) + s * depth + item,
                      read(p.a + s * p.a_segment + r * p.a_row, item));
              }
            }
          }
          p.a = halves, p.a_row = kDepth + kFloats, p.a_segment = depth;
        }
        multiply_panels<Items>(p);
      }
    }
  }
}

}  // namespace

Kernel find_product(const char* name) {
  if (is(name, "multiply")) return {multiply<Single>, 3};
  if (is(name, "outer")) return {outer<Single>, 4};
#if defined(__AVX512BF16__)
  if (!__builtin_cpu_supports("avx512bf16")) return {};
  if (is(name, "multiply_bf16")) return {multiply<Paired>, 3};
  if (is(name, "outer_bf16")) return {outer<Paired>, 4};
  if (is(name, "pair")) return {pair, 2};
  if (is(name, "pair_neighbours")) return {pair_neighbours, 2};
#endif
  return {};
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

}  // namespace rlcore::RLCORE_ISA
