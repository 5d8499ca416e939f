#include <algorithm>
#include <cmath>
#include <deque>
#include <stdexcept>

#include "base/random.h"
#include "check.h"
#include "collect/program_policy.h"
#include "compute/parallel.h"
#include "envs.h"
#include "pool/native_pool.h"

using namespace rlcore;

namespace {

using Strides = std::initializer_list<int32_t>;

// Every array has exactly the size needed, so that the sanitizer sees any overrun.
struct Memory {
  template <class T>
  int32_t add(size_t count, T (*item)(uint64_t) = nullptr) {
    auto& array = arrays.emplace_back(count * sizeof(T));
    for (size_t i = 0; item && i < count; ++i)
      reinterpret_cast<T*>(array.data())[i] = item(random_bits(count, i));
    slots.push_back(array.data());
    bytes.push_back(array.size());
    return static_cast<int32_t>(slots.size() - 1);
  }
  int32_t numbers(size_t count) {
    return add<float>(count,
                      [](uint64_t bits) { return static_cast<float>(unit_interval(bits) - 0.5); });
  }
  const float* floats(int32_t slot) const { return reinterpret_cast<const float*>(slots[slot]); }

  std::deque<std::vector<std::byte>> arrays;
  std::vector<std::byte*> slots{nullptr};
  std::vector<size_t> bytes{0};
};

Operand at(int32_t slot, Strides strides, int64_t offset = 0, int64_t tile_step = 0,
           Type type = Type::kF32) {
  Operand operand{.offset = offset * size_of(type),
                  .tile_step = tile_step * size_of(type),
                  .slot = slot,
                  .type = type};
  std::ranges::copy(strides, operand.strides);
  return operand;
}

Instruction instruction(const char* name, Strides sizes, std::vector<Operand> operands) {
  Instruction in{.kernel = find_kernel(name, operands[0].type, operands[1].type),
                 .axes = static_cast<uint32_t>(sizes.size()),
                 .operand_count = static_cast<uint32_t>(operands.size()),
                 .operands = {}};
  std::ranges::copy(sizes, in.sizes);
  std::ranges::copy(operands, in.operands);
  return in;
}

Instruction tiled(Instruction in, bool padded = false) {
  in.tiled = true, in.padded = padded;
  in.clears_padding = !padded && in.operands[0].slot == 0;
  return in;
}

void run(Memory& memory, std::vector<Phase> phases) {
  const Program program(std::move(phases), memory.bytes);
  program.run(memory.slots, 0, program.phases());
}

void run(Memory& memory, const Instruction& in) { run(memory, {{{{1, 1, 1, {in}, {}}}}}); }

template <class Error, class Call>
bool throws(Call call) {
  try {
    call();
  } catch (const Error&) {
    return true;
  }
  return false;
}

template <class Compute>
void check_alike_on_any_threads(Compute compute) {
  set_kernel_threads(1);
  const auto alone = compute();
  set_kernel_threads(3);
  CHECK(compute() == alone);
}

// y = tanh(x w'), and the gradient y' x of w, summed from its shards.
std::vector<float> layer_and_gradient(int32_t rows, int32_t inputs, int32_t outputs, int32_t tile) {
  const int32_t wide = (inputs + 15) / 16 * 16, part = outputs * wide, hidden = inputs * tile;
  const int32_t shards = std::min((rows + tile - 1) / tile, 3);
  Memory memory;
  memory.bytes[0] = (inputs + outputs) * tile * sizeof(float);
  const int32_t x = memory.numbers(rows * inputs), w = memory.numbers(outputs * inputs);
  const int32_t y = memory.add<float>(rows * outputs), parts = memory.add<float>(shards * part);
  const int32_t gradient = memory.add<float>(outputs * inputs);

  Instruction outer = tiled(
      instruction("outer", {tile, inputs, outputs, 1},
                  {at(parts, {0, 1, wide}), at(0, {1, 0, tile}, hidden), at(0, {1, tile, 0})}));
  outer.accumulate = Accumulate::kAfterFirstTile;
  outer.operands[0].shard_step = part * sizeof(float);
  const Region region{
      rows,
      tile,
      shards,
      {tiled(
           instruction("copy", {tile, inputs}, {at(0, {1, tile}), at(x, {inputs, 1}, 0, hidden)})),
       tiled(instruction("multiply", {tile, inputs, outputs},
                         {at(0, {1, 0, tile}, hidden), at(w, {0, 1, inputs}), at(0, {1, tile, 0})}),
             true),
       tiled(instruction("tanh", {tile, outputs},
                         {at(0, {1, tile}, hidden), at(0, {1, tile}, hidden)}),
             true),
       outer,
       tiled(instruction("copy", {tile, outputs},
                         {at(y, {outputs, 1}, 0, outputs * tile), at(0, {1, tile}, hidden)}))},
      {}};
  const Instruction sum = instruction("sum", {inputs, shards, outputs},
                                      {at(gradient, {1, 0, inputs}), at(parts, {1, part, wide})});
  run(memory, {{{region}, size_t{1} << 30}, {{{1, 1, 1, {sum}, {}}}}});

  std::vector<double> expected(outputs * inputs);
  for (int32_t r = 0; r < rows; ++r) {
    const float* row = memory.floats(x) + r * inputs;
    for (int32_t o = 0; o < outputs; ++o) {
      const double value =
          std::tanh(std::inner_product(row, row + inputs, memory.floats(w) + o * inputs, 0.0));
      CHECK(std::abs(memory.floats(y)[r * outputs + o] - value) < 1e-5);
      for (int32_t i = 0; i < inputs; ++i) expected[o * inputs + i] += value * row[i];
    }
  }
  for (size_t i = 0; i < expected.size(); ++i)
    CHECK(std::abs(memory.floats(gradient)[i] - expected[i]) < 1e-3);
  return {memory.floats(gradient), memory.floats(gradient) + expected.size()};
}

}  // namespace

TEST(a_layer_of_any_size_is_right_and_alike_on_any_threads) {
  for (int32_t rows : {1, 17, 64, 333}) {
    for (const auto& sizes : {std::pair{1, 1}, {3, 64}, {70, 2}, {33, 47}}) {
      const int32_t inputs = sizes.first, outputs = sizes.second;
      for (int32_t tile : {16, 48, 64})
        check_alike_on_any_threads([=] { return layer_and_gradient(rows, inputs, outputs, tile); });
    }
  }
}

TEST(no_kernel_reaches_past_the_end_of_a_line) {
  for (Type type : {Type::kF32, Type::kF64, Type::kI64}) {
    for (int32_t count : {1, 3, 16, 21, 71}) {
      Memory memory;
      const auto array = [&](int32_t lines) {
        const auto any_bits = [](uint64_t bits) { return static_cast<uint8_t>(bits); };
        return memory.add<uint8_t>(lines * count * size_of(type), any_bits);
      };
      const Operand in = at(array(3), {1, count}, 0, 0, type),
                    out = at(array(3), {1, count}, 0, 0, type);
      for (const char* name :
           {"add", "mul", "mul_add", "neg", "abs", "clamp", "where", "lt", "div", "sqrt", "lerp",
            "exp", "log1p", "tanh", "erf", "pow", "copy", "cumsum"}) {
        if (find_kernel(name, type, type).run)
          run(memory, instruction(name, {count, 3}, {out, in, in, in}));
      }
      const Operand line = at(array(1), {1, 0}, 0, 0, type), one = at(array(1), {0, 0}, 0, 0, type);
      for (const char* name : {"sum", "dot", "amax", "amin"}) {
        for (const Operand& to : {line, one})
          run(memory, instruction(name, {count, 3}, {to, in, in}));
      }
      const Operand whole = at(memory.add<int64_t>(count), {1, 0}, 0, 0, Type::kI64);
      run(memory, instruction("argmax", {count, 3}, {whole, in}));
      CHECK(*reinterpret_cast<const uint64_t*>(memory.slots[whole.slot]) < 3);
      run(memory, instruction("copy", {count, 1}, {whole, in}));
    }
  }
}

TEST(an_index_outside_its_axis_throws_before_it_is_used) {
  for (int64_t bad : {int64_t{-1}, int64_t{5}, INT64_MIN, INT64_MAX}) {
    Memory memory;
    const Operand table = at(memory.numbers(5), {0}), values = at(memory.numbers(9), {1});
    const Operand indices = at(memory.add<int64_t>(9), {1}, 0, 0, Type::kI64);
    reinterpret_cast<int64_t*>(memory.slots[indices.slot])[7] = bad;
    for (const bool gathers : {true, false}) {
      Instruction in = gathers ? instruction("gather", {9}, {values, indices, table})
                               : instruction("scatter_add", {9}, {table, indices, values});
      in.indexed_operand = gathers ? 2 : 0, in.indexed_size = 5, in.indexed_stride = 1;
      CHECK(throws<std::out_of_range>([&] { run(memory, in); }));
    }
  }
}

TEST(a_program_that_would_leave_its_memory_is_refused) {
  Memory memory;
  const int32_t slot = memory.numbers(20);
  run(memory, instruction("neg", {10}, {at(slot, {1}), at(slot, {1}, 10)}));
  CHECK(throws<std::invalid_argument>(
      [&] { run(memory, instruction("neg", {10}, {at(slot, {1}), at(slot, {1}, 11)})); }));
}

TEST(threads_that_run_their_own_envs_share_nothing) {
  check_alike_on_any_threads([] {
    constexpr int32_t kEnvs = 200, kTile = 64;
    NativePool pool(native_env(builtin_envs()[0]), std::vector<int32_t>(kEnvs, 7), 1);
    pool.reset(pool.all(), std::vector{-0.1, 0.1});
    pool.finish_reset(pool.all());
    Collector collector(pool, nullptr, {}, {}, false);
    collector.adopt(pool.all());

    // Acrobot's action is the largest of three observations, each plus its noise.
    Memory memory;
    memory.bytes[0] = 6 * kTile * sizeof(float);
    const int32_t obs = memory.add<float>(kEnvs * 6), draws = memory.add<float>(kEnvs * 3);
    const int32_t action = memory.add<int64_t>(kEnvs);
    const Operand seen = at(0, {1, kTile}), drawn = at(0, {1, kTile}, 3 * kTile);
    const Region region{
        kEnvs,
        kTile,
        1,
        {tiled(instruction("copy", {kTile, 3}, {seen, at(obs, {6, 1}, 0, 6 * kTile)})),
         tiled(instruction("copy", {kTile, 3}, {drawn, at(draws, {3, 1}, 0, 3 * kTile)})),
         tiled(instruction("add", {kTile, 3}, {seen, seen, drawn}), true),
         tiled(
             instruction("argmax", {kTile, 3}, {at(action, {1, 0}, 0, kTile, Type::kI64), seen}))},
        {}};
    const Program program({{{region}, size_t{1} << 30}}, memory.bytes);
    Noise noise{0, {}, {}};
    ProgramPolicy::Wiring wiring;
    wiring.slots = memory.slots, wiring.seen = {{obs, 0}};
    wiring.action = {{memory.slots[action], sizeof(int64_t)}};
    wiring.accepts = [](size_t, const std::byte*, size_t) { return true; };
    wiring.noise = &noise, wiring.draws = {memory.slots[draws], 3 * sizeof(float)};
    ProgramPolicy actor(program, wiring, kEnvs);
    RolloutStorage rollout(pool.shape(), actor.recorded(), 0);
    CHECK(collector.run(actor, {.steps_per_env = 200, .episodes = std::vector(kEnvs, kUnlimited)},
                        &rollout) == 200 * kEnvs);
    return std::vector(rollout.next_obs()[0].data, rollout.next_obs()[0].row(rollout.rows()));
  });
}
