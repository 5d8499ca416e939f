// Vectors as wide as the instruction set that a kernel is being compiled for.
#pragma once

#include <type_traits>
#include <utility>

#include "compute/instruction.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define RLCORE_INLINE [[gnu::always_inline]] inline

namespace rlcore::RLCORE_ISA {

inline constexpr int64_t kBytes = RLCORE_LANES * 8;

template <class T>
inline constexpr int64_t kWidth = kBytes / static_cast<int64_t>(sizeof(T));

template <class T>
struct Packed {
  typedef T type __attribute__((vector_size(kBytes)));
  typedef T in_memory __attribute__((vector_size(kBytes), aligned(1), may_alias));
};
template <class T>
using Pack = typename Packed<T>::type;

using Floats = Pack<float>;
using Words = Pack<int32_t>;
inline constexpr int64_t kFloats = kWidth<float>;

inline bool is(const char* name, const char* wanted) { return __builtin_strcmp(name, wanted) == 0; }

RLCORE_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <class T>
RLCORE_INLINE Pack<T> all(T value) {
  return value - Pack<T>{};
}

template <class T>
RLCORE_INLINE Pack<T> load(const T* from) {
  return *reinterpret_cast<const typename Packed<T>::in_memory*>(from);
}

template <class T>
RLCORE_INLINE void store(T* to, Pack<T> values) {
  *reinterpret_cast<typename Packed<T>::in_memory*>(to) = values;
}

// Set in the first `count` lanes of a Pack<T>.
template <class T>
RLCORE_INLINE auto first_lanes(int64_t count) {
  using Lane = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  constexpr auto kNumbers = []<size_t... kLane>(std::index_sequence<kLane...>) {
    return Pack<Lane>{static_cast<Lane>(kLane)...};
  }(std::make_index_sequence<kWidth<T>>());
  return kNumbers < static_cast<Lane>(count);
}

// Reads only `count` items, up to a whole vector. The other lanes are 0.
template <class T>
RLCORE_INLINE Pack<T> load(const T* from, int64_t count) {
#if defined(__AVX512F__)
  const auto mask = static_cast<__mmask16>((1u << count * sizeof(T) / 4) - 1);
  return (Pack<T>)_mm512_maskz_loadu_ps(mask, from);
#elif defined(__AVX2__)
  return (Pack<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from),
                                     (__m256i)first_lanes<T>(count));
#else
  Pack<T> values{};
  for (int64_t lane = 0; lane < count; ++lane) values[lane] = from[lane];
  return values;
#endif
}

template <class T>
RLCORE_INLINE void store(T* to, Pack<T> values, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count * sizeof(T) / 4) - 1),
                        (__m512)values);
#else
  if (count == kWidth<T>) return store(to, values);
  for (int64_t lane = 0; lane < count; ++lane) to[lane] = values[lane];
#endif
}

// Lane l of the result is lane Pick::of(l) of a and b laid end to end.
template <class Pick, class V>
RLCORE_INLINE V shuffle(V a, V b) {
  return [&]<size_t... kLane>(std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, Pick::of(kLane)...);
  }(std::make_index_sequence<sizeof(V) / sizeof(a[0])>());
}

template <size_t kFirst>
struct Interleaved {
  static constexpr int of(size_t lane) { return kFirst + lane / 2 + lane % 2 * kFloats; }
};

// Transposes a square of 32-bit items, whatever they hold.
RLCORE_INLINE void transpose(Floats (&rows)[kFloats]) {
#pragma GCC unroll 4
  for (int64_t stage = 1; stage < kFloats; stage *= 2) {
    Floats mixed[kFloats];
#pragma GCC unroll 8
    for (int64_t r = 0; r < kFloats / 2; ++r) {
      mixed[2 * r] = shuffle<Interleaved<0>>(rows[r], rows[r + kFloats / 2]);
      mixed[2 * r + 1] = shuffle<Interleaved<kFloats / 2>>(rows[r], rows[r + kFloats / 2]);
    }
#pragma GCC unroll 16
    for (int64_t r = 0; r < kFloats; ++r) rows[r] = mixed[r];
  }
}

// An operand of a call, as items of type T.
template <class T>
struct Array {
  RLCORE_INLINE Array(const Call& call, size_t index)
      : data(reinterpret_cast<T*>(call.data[index])),
        strides(call.instruction.operands[index].strides) {}

  T* data;
  const int32_t* strides;

  RLCORE_INLINE int64_t stride(size_t axis) const { return strides[axis]; }
};

// Calls visit(T{}) for the arithmetic type T, and gives what that gives.
template <class Visit>
Kernel for_arithmetic(Type type, Visit visit) {
  if (type == Type::kF32) return visit(float{});
  if (type == Type::kF64) return visit(double{});
  return type == Type::kI64 ? visit(int64_t{}) : Kernel{};
}

// These pass a NaN on, as torch's do.
template <class V>
RLCORE_INLINE V maximum(V a, V b) {
  return a != a ? a : (a > b ? a : b);
}
template <class V>
RLCORE_INLINE V minimum(V a, V b) {
  return a != a ? a : (a < b ? a : b);
}

// Integers wrap around, as they do in torch.
template <class V>
RLCORE_INLINE auto wrapping(V values) {
  if constexpr (std::is_same_v<V, Pack<int64_t>>) {
    return (Pack<uint64_t>)values;
  } else {
    return values;
  }
}

}  // namespace rlcore::RLCORE_ISA
