// Reductions and running sums along axis 1, for each place on axis 2. Axis 0 is reduced as well
// where the output's stride on it is 0. Along axis 0, an input's stride is 1 or 0.
#include "compute/kernels/vectors.h"

namespace rlcore::RLCORE_ISA {
namespace {

template <class T>
constexpr T kHighest = __builtin_inff();
template <>
constexpr int64_t kHighest<int64_t> = INT64_MAX;

template <class T>
struct Sum {
  static constexpr T kStart = 0;
  RLCORE_INLINE static Pack<T> join(Pack<T> a, Pack<T> b) {
    return (Pack<T>)(wrapping(a) + wrapping(b));
  }
};
template <class T>
struct Largest {
  static constexpr T kStart = -kHighest<T> - std::is_integral_v<T>;
  RLCORE_INLINE static Pack<T> join(Pack<T> a, Pack<T> b) { return maximum(a, b); }
};
template <class T>
struct Smallest {
  static constexpr T kStart = kHighest<T>;
  RLCORE_INLINE static Pack<T> join(Pack<T> a, Pack<T> b) { return minimum(a, b); }
};

template <size_t kDistance>
struct Partner {
  static constexpr int of(size_t lane) { return lane ^ kDistance; }
};

template <size_t kFirst>
struct Alternate {
  static constexpr int of(size_t lane) { return 2 * lane + kFirst; }
};

// Every lane of the result is the join of all lanes.
template <class Op, size_t kDistance, class V>
RLCORE_INLINE V across(V values) {
  values = Op::join(values, shuffle<Partner<kDistance>>(values, values));
  if constexpr (kDistance > 1) values = across<Op, kDistance / 2>(values);
  return values;
}

template <class T>
struct Input {
  RLCORE_INLINE Input(const Call& call, size_t index) {
    const Array<const T> array(call, index);
    data = array.data, varies = array.stride(0), next = array.stride(1), outer = array.stride(2);
  }

  RLCORE_INLINE Pack<T> at(int64_t i, int64_t k, int64_t lane) const {
    const T* line = data + i * outer + k * next;
    return varies ? load(line + lane) : all(*line);
  }
  RLCORE_INLINE Pack<T> at(int64_t i, int64_t k, int64_t lane, int64_t count) const {
    const T* line = data + i * outer + k * next;
    return varies ? load(line + lane, count) : all(*line);
  }

  const T* data;
  int64_t varies, next, outer;
};

// With kProducts, it reduces the products of two inputs.
template <class T, class Op, bool kProducts>
[[gnu::flatten]] void reduce(const Call& call) {
  using V = Pack<T>;
  constexpr int64_t kStep = kWidth<T>;
  const Array<T> out(call, 0);
  const Input<T> a(call, 1), b(call, 1 + kProducts);
  const int64_t count = call.count, depth = call.instruction.sizes[1];
  const int64_t outputs = call.instruction.sizes[2], out_next = out.stride(2);
  const bool keeps_lanes = out.stride(0) != 0;
  const auto term = [&](auto... place) {
    return kProducts ? (V)(wrapping(a.at(place...)) * wrapping(b.at(place...))) : a.at(place...);
  };
  const V start = all(Op::kStart);

  int64_t i = 0;
  if constexpr (std::is_same_v<Op, Sum<float>>) {
    // A bias's gradient: many short sums, whose lanes are added up together.
    for (; !keeps_lanes && out_next == 1 && i + kStep <= outputs; i += kStep) {
      V sums[kStep] = {};
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t lane = 0; lane < count; lane += kStep) {
          const int64_t some = least(kStep, count - lane);
          const auto real = first_lanes<T>(some);
#pragma GCC unroll 16
          for (int64_t r = 0; r < kStep; ++r) sums[r] += real ? term(i + r, k, lane, some) : V{};
        }
      }
#pragma GCC unroll 4
      for (int64_t left = kStep / 2; left > 0; left /= 2) {
#pragma GCC unroll 8
        for (int64_t r = 0; r < left; ++r) {
          sums[r] = shuffle<Alternate<0>>(sums[2 * r], sums[2 * r + 1]) +
                    shuffle<Alternate<1>>(sums[2 * r], sums[2 * r + 1]);
        }
      }
      store(out.data + i, call.fresh ? sums[0] : load(out.data + i) + sums[0]);
    }
  }
  for (; i < outputs; ++i) {
    T* to = out.data + i * out_next;
    const bool fresh = call.fresh && (i == 0 || out_next != 0);
    V total = start;
    int64_t lane = 0;
    // Several vectors at once, since each is a chain of dependent steps.
    const auto take = [&]<int64_t kVectors>(std::integral_constant<int64_t, kVectors>) {
      for (; lane + kVectors * kStep <= count; lane += kVectors * kStep) {
        V parts[kVectors];
        for (V& part : parts) part = start;
        for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
          for (int64_t v = 0; v < kVectors; ++v)
            parts[v] = Op::join(parts[v], term(i, k, lane + v * kStep));
        }
#pragma GCC unroll 4
        for (int64_t v = 0; v < kVectors; ++v) {
          if (keeps_lanes) {
            T* place = to + lane + v * kStep;
            store(place, fresh ? parts[v] : Op::join(load(place), parts[v]));
          } else if (v > 0) {
            parts[0] = Op::join(parts[0], parts[v]);
          }
        }
        if (!keeps_lanes) total = Op::join(total, parts[0]);
      }
    };
    take(std::integral_constant<int64_t, 4>());
    take(std::integral_constant<int64_t, 2>());
    for (; lane < count; lane += kStep) {
      const int64_t some = least(kStep, count - lane);
      V part = start;
      for (int64_t k = 0; k < depth; ++k) part = Op::join(part, term(i, k, lane, some));
      if (keeps_lanes) {
        store(to + lane, fresh ? part : Op::join(load(to + lane, some), part), some);
      } else {
        total = Op::join(total, first_lanes<T>(some) ? part : start);
      }
    }
    if (!keeps_lanes) {
      total = across<Op, kStep / 2>(total);
      *to = (fresh ? total : Op::join(all(*to), total))[0];
    }
  }
}

// The int64 place of the first extreme, or of the first NaN.
template <class T, bool kLargest>
void locate(const Call& call) {
  const Array<int64_t> out(call, 0);
  const Input<T> in(call, 1);
  for (int64_t i = 0; i < call.instruction.sizes[2]; ++i) {
    for (int64_t lane = 0; lane < call.count; lane += kWidth<T>) {
      const int64_t some = least(kWidth<T>, call.count - lane);
      Pack<T> best = in.at(i, 0, lane, some);
      decltype(best < best) place{};
      for (int32_t k = 1; k < call.instruction.sizes[1]; ++k) {
        const Pack<T> value = in.at(i, k, lane, some);
        const auto wins = ~(kLargest ? value <= best : value >= best) & (best == best);
        best = wins ? value : best;
        place = wins ? k - decltype(place){} : place;
      }
      for (int64_t l = 0; l < some; ++l) out.data[i * out.stride(2) + lane + l] = place[l];
    }
  }
}

template <class T>
void cumsum(const Call& call) {
  const Array<T> out(call, 0);
  const Input<T> in(call, 1);
  for (int64_t i = 0; i < call.instruction.sizes[2]; ++i) {
    for (int64_t lane = 0; lane < call.count; lane += kWidth<T>) {
      const int64_t some = least(kWidth<T>, call.count - lane);
      Pack<T> sum{};
      for (int64_t k = 0; k < call.instruction.sizes[1]; ++k) {
        sum = Sum<T>::join(sum, in.at(i, k, lane, some));
        store(out.data + i * out.stride(2) + k * out.stride(1) + lane, sum, some);
      }
    }
  }
}

}  // namespace

Kernel find_reduction(const char* name, Type type) {
  return for_arithmetic(type, [=]<class T>(T) -> Kernel {
    if (is(name, "sum")) return {reduce<T, Sum<T>, false>, 3};
    if (is(name, "dot")) return {reduce<T, Sum<T>, true>, 3};
    if (is(name, "amax")) return {reduce<T, Largest<T>, false>, 3};
    if (is(name, "amin")) return {reduce<T, Smallest<T>, false>, 3};
    if (is(name, "argmax")) return {locate<T, true>, 3};
    if (is(name, "argmin")) return {locate<T, false>, 3};
    if (is(name, "cumsum")) return {cumsum<T>, 3};
    return {};
  });
}

}  // namespace rlcore::RLCORE_ISA
