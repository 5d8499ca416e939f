// Copies, conversions, gathers and scatters, over two axes with any strides.
#include "compute/kernels/vectors.h"

namespace rlcore::RLCORE_ISA {
namespace {

// A real that no int64 holds gives the least one, as x86's conversion and so torch does.
template <class To, class From>
RLCORE_INLINE To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, int64_t>) {
    return value >= -0x1p63 && value < 0x1p63 ? static_cast<To>(value) : INT64_MIN;
  } else {
    return static_cast<To>(value);
  }
}

// to[c * to_stride + r] = from[r * from_stride + c]
void copy_transposed(float* to, int64_t to_stride, const float* from, int64_t from_stride,
                     int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += kFloats) {
    const int64_t height = least(kFloats, rows - row);
    for (int64_t column = 0; column < columns; column += kFloats) {
      const int64_t width = least(kFloats, columns - column);
      Floats square[kFloats];
#pragma GCC unroll 16
      for (int64_t r = 0; r < kFloats; ++r)
        square[r] = r < height ? load(from + (row + r) * from_stride + column, width) : Floats{};
      transpose(square);
#pragma GCC unroll 16
      for (int64_t c = 0; c < kFloats; ++c) {
        if (c < width) store(to + (column + c) * to_stride + row, square[c], height);
      }
    }
  }
}

template <class To, class From>
void copy(const Call& call) {
  const Array<To> out(call, 0);
  const Array<const From> in(call, 1);
  int64_t count = call.count, lines = call.instruction.sizes[1];
  const int64_t out_step = out.stride(0), in_step = in.stride(0);
  const int64_t out_next = out.stride(1), in_next = in.stride(1);
  if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
    if (lines > 2 && count > 2 && out_step == 1 && in_next == 1 && in_step > 1)
      return copy_transposed(out.data, out_next, in.data, in_step, count, lines);
    if (lines > 2 && count > 2 && in_step == 1 && out_next == 1 && out_step > 1)
      return copy_transposed(out.data, out_step, in.data, in_next, lines, count);
  }
  if (out_next == count * out_step && in_next == count * in_step) count *= lines, lines = 1;
  for (int64_t line = 0; line < lines; ++line) {
    To* __restrict to = out.data + line * out_next;
    const From* __restrict from = in.data + line * in_next;
    if (out_step == 1 && in_step == 0) {
      const To value = convert<To>(*from);
      for (int64_t at = 0; at < count; ++at) to[at] = value;
    } else if (out_step != 1 || in_step != 1) {
      for (int64_t at = 0; at < count; ++at) to[at * out_step] = convert<To>(from[at * in_step]);
    } else if constexpr (std::is_same_v<To, From> && sizeof(To) >= 4) {
      int64_t at = 0;
      for (; at + kWidth<To> <= count; at += kWidth<To>) store(to + at, load(from + at));
      if (at < count) store(to + at, load(from + at, count - at), count - at);
    } else {
      for (int64_t at = 0; at < count; ++at) to[at] = convert<To>(from[at]);
    }
  }
}

// Calls visit(line, place on axis 0, offset along the indexed axis) for operand 1's indices.
template <class Visit>
RLCORE_INLINE void for_each_index(const Call& call, Visit visit) {
  const Array<const int64_t> index(call, 1);
  const int64_t size = call.instruction.indexed_size, stride = call.instruction.indexed_stride;
  const int64_t lines = call.instruction.sizes[1], step = index.stride(0), next = index.stride(1);
  const auto offset = [&](int64_t value) {
    if (static_cast<uint64_t>(value) >= static_cast<uint64_t>(size)) throw_bad_index(value, size);
    return value * stride;
  };
  const int64_t count = call.count;
  if (next == 0 && step != 0) {
    // Whole rows of a table, each of which is read at one go.
    for (int64_t at = 0; at < count; ++at) {
      const int64_t row = offset(index.data[at * step]);
      for (int64_t line = 0; line < lines; ++line) visit(line, at, row);
    }
    return;
  }
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t at = 0; at < count; ++at)
      visit(line, at, offset(index.data[line * next + at * step]));
  }
}

// The operands are the output, the indices and the source.
template <class T>
void gather(const Call& call) {
  const Array<T> out(call, 0), source(call, 2);
  const int64_t out_step = out.stride(0), out_next = out.stride(1);
  const int64_t step = source.stride(0), next = source.stride(1);
  if (out_step == 1 && step == 1 && call.instruction.operands[1].strides[0] == 0) {
    // One index for a whole line.
    const Call first{call.instruction, {nullptr, call.data[1]}, 1, true};
    return for_each_index(first, [&](int64_t line, int64_t, int64_t offset) {
      __builtin_memcpy(out.data + line * out_next, source.data + line * next + offset,
                       call.count * sizeof(T));
    });
  }
  for_each_index(call, [=](int64_t line, int64_t at, int64_t offset) {
    out.data[line * out_next + at * out_step] = source.data[line * next + at * step + offset];
  });
}

template <class T, bool kAdds>
void scatter(const Call& call) {
  const Array<T> out(call, 0), source(call, 2);
  const int64_t out_step = out.stride(0), out_next = out.stride(1);
  const int64_t step = source.stride(0), next = source.stride(1);
  for_each_index(call, [=](int64_t line, int64_t at, int64_t offset) {
    T& place = out.data[line * out_next + at * out_step + offset];
    place = (kAdds ? place : 0) + source.data[line * next + at * step];
  });
}

template <class Visit>
Kernel for_stored(Type type, Visit visit) {
  switch (type) {
    case Type::kBool:
    case Type::kU8:
      return visit(uint8_t{});
    case Type::kI8:
      return visit(int8_t{});
    case Type::kI16:
      return visit(int16_t{});
    case Type::kU16:
      return visit(uint16_t{});
    case Type::kI32:
      return visit(int32_t{});
    case Type::kU32:
      return visit(uint32_t{});
    case Type::kU64:
      return visit(uint64_t{});
    default:
      return for_arithmetic(type, visit);
  }
}

// Narrow integers are made from their own type or from int64, and bools from any 0 or 1.
Kernel find_copy(Type output, Type input) {
  if (output == Type::kBool) {
    return for_stored(input, []<class From>(From) { return Kernel{copy<uint8_t, From>, 2}; });
  }
  return for_stored(output, [=]<class To>(To) {
    return for_stored(input, []<class From>(From) {
      constexpr bool kWide = std::is_floating_point_v<To> || std::is_same_v<To, int64_t>;
      if constexpr (kWide || std::is_same_v<From, To> || std::is_same_v<From, int64_t>) {
        return Kernel{copy<To, From>, 2};
      } else {
        return Kernel{};
      }
    });
  });
}

}  // namespace

Kernel find_movement(const char* name, Type output, Type input) {
  if (is(name, "copy")) return find_copy(output, input);
  if (is(name, "gather"))
    return for_stored(output, []<class T>(T) { return Kernel{gather<T>, 2}; });
  return for_arithmetic(output, [=]<class T>(T) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (is(name, "scatter")) return Kernel{scatter<Wrapping, false>, 2};
    return is(name, "scatter_add") ? Kernel{scatter<Wrapping, true>, 2} : Kernel{};
  });
}

}  // namespace rlcore::RLCORE_ISA
