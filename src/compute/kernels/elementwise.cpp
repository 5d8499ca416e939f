// Functions of the items at one place in each input, over two axes. All operands have one type, in
// which a comparison gives 0 or 1. Along axis 0 the output's stride is 1, and an input's 1 or 0.
#include "compute/kernels/functions.h"

namespace rlcore::RLCORE_ISA {
namespace {

template <class T, class Function, size_t... kInput>
[[gnu::flatten]] void apply(const Call& call) {
  constexpr int64_t kStep = kWidth<T>;
  const Array<T> out(call, 0), in[] = {Array<T>(call, kInput + 1)...};
  const int64_t steps[] = {in[kInput].stride(0)...}, next[] = {in[kInput].stride(1)...};
  const int64_t next_out = out.stride(1);
  int64_t count = call.count, lines = call.instruction.sizes[1];
  if (next_out == count && ((next[kInput] == count * steps[kInput]) && ...))
    count *= lines, lines = 1;

  const auto function = [](auto... values) { return (Pack<T>)Function{}(values...); };
  alignas(kBytes) T repeated[sizeof...(kInput)][kStep];
  const T* starts[] = {in[kInput].data...};
  for (T* line = out.data; lines > 0; --lines, line += next_out) {
    const T* from[] = {
        (steps[kInput] ? starts[kInput]
                       : (store(repeated[kInput], all(*starts[kInput])), repeated[kInput]))...};
    ((starts[kInput] += next[kInput]), ...);
    int64_t at = 0;
    // Four at once, since one alone may be a long chain of dependent steps.
    for (; at + 4 * kStep <= count; at += 4 * kStep) {
      Pack<T> results[4];
#pragma GCC unroll 4
      for (int64_t v = 0; v < 4; ++v)
        results[v] = function(load(from[kInput] + v * kStep * steps[kInput])...);
#pragma GCC unroll 4
      for (int64_t v = 0; v < 4; ++v) store(line + at + v * kStep, results[v]);
      ((from[kInput] += 4 * kStep * steps[kInput]), ...);
    }
    for (; at + kStep <= count; at += kStep) {
      store(line + at, function(load(from[kInput])...));
      ((from[kInput] += kStep * steps[kInput]), ...);
    }
    if (at < count) store(line + at, function(load(from[kInput], count - at)...), count - at);
  }
}

// One item at a time: for what has no vector form, or may throw and so must see no padding.
template <class T, class Function, size_t... kInput>
void apply_singly(const Call& call) {
  const Array<T> out(call, 0), in[] = {Array<T>(call, kInput + 1)...};
  for (int64_t line = 0; line < call.instruction.sizes[1]; ++line) {
    for (int64_t at = 0; at < call.count; ++at) {
      out.data[line * out.stride(1) + at] = static_cast<T>(
          Function{}(in[kInput].data[line * in[kInput].stride(1) + at * in[kInput].stride(0)]...));
    }
  }
}

template <class T, size_t kInputs, bool kVectors = true, class Function>
Kernel kernel(Function) {
  return []<size_t... kInput>(std::index_sequence<kInput...>) {
    if constexpr (kVectors) {
      return Kernel{apply<T, Function, kInput...>, 2};
    } else {
      return Kernel{apply_singly<T, Function, kInput...>, 2};
    }
  }(std::make_index_sequence<kInputs>());
}

template <class T, size_t kInputs = 1, class Function>
Kernel scalar_kernel(Function function) {
  return kernel<T, kInputs, false>(function);
}

template <class T>
RLCORE_INLINE Pack<T> square_root(Pack<T> x) {
  constexpr bool kSingle = std::is_same_v<T, float>;
#if defined(__AVX512F__)
  if constexpr (kSingle) return _mm512_maskz_sqrt_ps(-1, x);
#elif defined(__AVX2__)
  if constexpr (kSingle) return _mm256_sqrt_ps(x);
#endif
  for (int64_t lane = 0; lane < kWidth<T>; ++lane)
    x[lane] = kSingle ? __builtin_sqrtf(x[lane]) : __builtin_sqrt(x[lane]);
  return x;
}

// The nearest whole number, or of two the even one. From kWhole on, every float is whole.
template <class T>
RLCORE_INLINE Pack<T> nearest(Pack<T> x) {
  constexpr T kWhole = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  const Pack<T> size = x < 0 ? -x : x, rounded = (size + kWhole) - kWhole;
  return size < kWhole && x != 0 ? (x < 0 ? -rounded : rounded) : x;
}

template <class T>
Kernel find_for_any(const char* name) {
  using V = Pack<T>;
  static constexpr V kOne = V{} + 1;
  if (is(name, "add")) return kernel<T, 2>([](V a, V b) { return wrapping(a) + wrapping(b); });
  if (is(name, "sub")) return kernel<T, 2>([](V a, V b) { return wrapping(a) - wrapping(b); });
  if (is(name, "mul")) return kernel<T, 2>([](V a, V b) { return wrapping(a) * wrapping(b); });
  if (is(name, "mul_add"))
    return kernel<T, 3>([](V a, V b, V c) { return wrapping(a) * wrapping(b) + wrapping(c); });
  if (is(name, "neg")) return kernel<T, 1>([](V a) { return -wrapping(a); });
  if (is(name, "abs")) return kernel<T, 1>([](V a) { return a <= 0 ? (V)(0 - wrapping(a)) : a; });
  if (is(name, "maximum")) return kernel<T, 2>([](V a, V b) { return maximum(a, b); });
  if (is(name, "minimum")) return kernel<T, 2>([](V a, V b) { return minimum(a, b); });
  if (is(name, "clamp"))
    return kernel<T, 3>([](V a, V low, V high) { return minimum(maximum(a, low), high); });
  if (is(name, "relu")) return kernel<T, 1>([](V a) { return a < 0 ? V{} : a; });
  if (is(name, "eq")) return kernel<T, 2>([](V a, V b) { return a == b ? kOne : V{}; });
  if (is(name, "ne")) return kernel<T, 2>([](V a, V b) { return a != b ? kOne : V{}; });
  if (is(name, "lt")) return kernel<T, 2>([](V a, V b) { return a < b ? kOne : V{}; });
  if (is(name, "le")) return kernel<T, 2>([](V a, V b) { return a <= b ? kOne : V{}; });
  if (is(name, "where")) return kernel<T, 3>([](V flag, V a, V b) { return flag != 0 ? a : b; });
  return {};
}

template <class T>
Kernel find_for_reals(const char* name) {
  using V = Pack<T>;
  if (is(name, "div")) return kernel<T, 2>([](V a, V b) { return a / b; });
  if (is(name, "sqrt")) return kernel<T, 1>([](V a) { return square_root<T>(a); });
  if (is(name, "lerp")) {
    // From the nearer end, so that a weight of 1 gives exactly b.
    return kernel<T, 3>([](V a, V b, V weight) {
      const auto near = weight < T{0.5};
      return (near ? weight : weight - 1) * (b - a) + (near ? a : b);
    });
  }
  if (is(name, "hardshrink"))
    return kernel<T, 2>([](V a, V bound) { return (a < 0 ? -a : a) <= bound ? V{} : a; });
  if (is(name, "relu_gradient")) return kernel<T, 2>([](V g, V y) { return y <= 0 ? V{} : g; });
  if (is(name, "tanh_gradient")) return kernel<T, 2>([](V g, V y) { return g * (1 - y * y); });
  if (is(name, "sigmoid_gradient")) return kernel<T, 2>([](V g, V y) { return g * (1 - y) * y; });
  if (is(name, "silu_gradient"))
    return kernel<T, 3>([](V g, V x, V gate) { return g * gate * (x * (1 - gate) + 1); });
  if (is(name, "norm_gradient")) {
    return kernel<T, 5>([](V g, V standard, V along, V mean, V scale) {
      return (standard * along + g - mean) * scale;
    });
  }
  if (is(name, "round")) return kernel<T, 1>([](V a) { return nearest<T>(a); });
  if (is(name, "floor")) {
    return kernel<T, 1>([](V a) { return nearest<T>(a) > a ? nearest<T>(a) - 1 : nearest<T>(a); });
  }
  if (is(name, "trunc")) return scalar_kernel<T>([](T a) { return __builtin_trunc(a); });
  if (is(name, "sin")) return scalar_kernel<T>([](T a) { return __builtin_sin(a); });
  if (is(name, "cos")) return scalar_kernel<T>([](T a) { return __builtin_cos(a); });
  if (is(name, "pow")) return scalar_kernel<T, 2>([](T a, T b) { return __builtin_pow(a, b); });
  return find_for_any<T>(name);
}

Kernel find_for(float, const char* name) {
  if (is(name, "exp")) return kernel<float, 1>([](Floats a) { return exp(a); });
  if (is(name, "expm1")) return kernel<float, 1>([](Floats a) { return expm1(a); });
  if (is(name, "log")) return kernel<float, 1>([](Floats a) { return log(a); });
  if (is(name, "log1p")) return kernel<float, 1>([](Floats a) { return log1p(a); });
  if (is(name, "tanh")) return kernel<float, 1>([](Floats a) { return tanh(a); });
  if (is(name, "sigmoid")) return kernel<float, 1>([](Floats a) { return sigmoid(a); });
  if (is(name, "erf")) return kernel<float, 1>([](Floats a) { return erf(a); });
  return find_for_reals<float>(name);
}

Kernel find_for(double, const char* name) {
  using T = double;
  if (is(name, "exp")) return scalar_kernel<T>([](T a) { return __builtin_exp(a); });
  if (is(name, "expm1")) return scalar_kernel<T>([](T a) { return __builtin_expm1(a); });
  if (is(name, "log")) return scalar_kernel<T>([](T a) { return __builtin_log(a); });
  if (is(name, "log1p")) return scalar_kernel<T>([](T a) { return __builtin_log1p(a); });
  if (is(name, "tanh")) return scalar_kernel<T>([](T a) { return __builtin_tanh(a); });
  if (is(name, "sigmoid")) return scalar_kernel<T>([](T a) { return 1 / (1 + __builtin_exp(-a)); });
  if (is(name, "erf")) return scalar_kernel<T>([](T a) { return __builtin_erf(a); });
  return find_for_reals<T>(name);
}

Kernel find_for(int64_t, const char* name) {
  using T = int64_t;
  if (is(name, "floor_divide")) {
    return scalar_kernel<T, 2>([](T a, T b) {
      if (b == 0) throw_division_by_zero();
      // The quotient of the least integer and -1 would trap.
      if (b == -1) return static_cast<T>(0 - static_cast<uint64_t>(a));
      return a / b - (a % b != 0 && (a < 0) != (b < 0));
    });
  }
  if (is(name, "wrap_index")) {
    return scalar_kernel<T, 2>([](T index, T size) {
      if (index < -size || index >= size) throw_bad_index(index, size);
      return index < 0 ? index + size : index;
    });
  }
  return find_for_any<T>(name);
}

}  // namespace

Kernel find_elementwise(const char* name, Type type) {
  return for_arithmetic(type, [=](auto zero) { return find_for(zero, name); });
}

}  // namespace rlcore::RLCORE_ISA
