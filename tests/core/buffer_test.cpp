#include "replay/buffer.h"

#include <array>
#include <thread>

#include "base/random.h"
#include "check.h"

using namespace rlcore;

namespace {

template <class T>
Column column(T* values, size_t row_bytes) {
  return {reinterpret_cast<std::byte*>(values), row_bytes};
}

BufferShape shape_with(size_t capacity, size_t frames, size_t length, size_t burn_in,
                       bool prioritized) {
  BufferShape shape;
  shape.capacity = capacity, shape.streams = 2, shape.frames = frames, shape.n_step = 1;
  shape.obs = {8 * frames}, shape.stacked = {frames > 1}, shape.action = {8};
  shape.prioritized = prioritized, shape.alpha = 1, shape.epsilon = 1e-6;
  if (length > 1) {
    shape.sequences = true, shape.length = length, shape.stride = 2, shape.burn_in = burn_in,
    shape.state = {8};
  }
  return shape;
}

// Every field holds `serial`, and the observation is a stack that ends in it.
void add(Buffer& buffer, int64_t stream, int64_t serial, bool terminated) {
  const size_t frames = buffer.shape().frames;
  std::vector<int64_t> stack(frames + 1);
  std::iota(stack.begin(), stack.end(), serial + 1 - static_cast<int64_t>(frames));
  const Column obs = column(&stack[0], 8 * frames), next = column(&stack[1], 8 * frames),
               value = column(&serial, 8);
  const double reward = 1;
  const bool truncated = false;
  const int64_t row = 0;
  buffer.add({&stream, 1}, {&row, 1},
             {.obs = {&obs, 1},
              .action = {&value, 1},
              .next_obs = {&next, 1},
              .final_obs = {&next, 1},
              .reward = &reward,
              .terminated = &terminated,
              .truncated = &truncated,
              .state = {&value, buffer.shape().state.size()}});
}

// Samples into arrays of exactly the size needed, so that the sanitizer sees any overrun.
void sample_and_check(Buffer& buffer, size_t recent) {
  constexpr size_t kRows = 15;
  const BufferShape& shape = buffer.shape();
  const size_t width = shape.burn_in + shape.length, frames = shape.frames,
               seen = width + shape.sequences;
  std::vector<int64_t> obs(kRows * seen * frames), next(kRows * frames), action(kRows * width),
      state(kRows), key(kRows), length(kRows, 1), burn_in(kRows), next_index(kRows * width);
  std::vector<float> reward(kRows * width), discount(kRows * width), weight(kRows);
  bool terminated[kRows];
  const Column columns[] = {column(obs.data(), 8 * frames), column(action.data(), 8),
                            column(next.data(), 8 * frames), column(state.data(), 8)};
  buffer.sample(kRows, recent, -1,
                {{&columns[0], 1},
                 {&columns[1], 1},
                 {&columns[2], 1},
                 {},
                 {&columns[3], shape.state.size()},
                 reward.data(),
                 discount.data(),
                 weight.data(),
                 terminated,
                 key.data(),
                 length.data(),
                 burn_in.data(),
                 next_index.data()});
  for (size_t row = 0; row < kRows; ++row) {
    const int64_t first = action[row * width];
    CHECK(shape.sequences ? state[row] == first : next[(row + 1) * frames - 1] == first + 1);
    for (int64_t step = 0; step < length[row]; ++step) {
      CHECK(action[row * width + step] == first + step);
      for (size_t frame = 0; frame < frames; ++frame) {
        CHECK(obs[(row * seen + step) * frames + frame] ==
              first + step + static_cast<int64_t>(frame + 1 - frames));
      }
    }
  }
  if (shape.prioritized)
    buffer.update_priorities(key, std::vector<double>(kRows, static_cast<double>(key[0] % 7)));
}

// The two streams' serials lie far apart, and rise by one at each step.
void relabel_and_check(Buffer& buffer) {
  constexpr size_t kRows = 7;
  const size_t frames = buffer.shape().frames;
  std::vector<int64_t> obs(kRows * frames), next(obs), goal(obs), action(kRows), key(kRows),
      row(kRows), length(kRows);
  std::vector<float> numbers(kRows);
  bool terminated[kRows];
  const Column columns[] = {column(obs.data(), 8 * frames), column(action.data(), 8),
                            column(next.data(), 8 * frames), column(goal.data(), 8 * frames)};
  SampleRows to{};
  to.obs = {&columns[0], 1}, to.action = {&columns[1], 1}, to.next_obs = {&columns[2], 1};
  to.reward = to.discount = to.weight = numbers.data();
  to.terminated = terminated, to.key = key.data();
  Futures futures{1, 0, row.data(), {&columns[3], 1}, length.data(), to};
  buffer.sample(kRows, 0, -1, to, &futures);
  CHECK(futures.count == kRows);
  for (size_t k = 0; k < kRows; ++k) {
    const int64_t ahead = goal[(k + 1) * frames - 1] - action[k];
    CHECK(ahead > 0 && ahead <= static_cast<int64_t>(buffer.shape().capacity));
  }
  CHECK(buffer.read_newest(kRows, to) == std::min(kRows, buffer.counts().items));
}

}  // namespace

TEST(every_layout_wraps_without_a_wrong_byte) {
  uint64_t draws = 0;
  for (size_t capacity : {1, 2, 9, 64}) {
    for (size_t frames : {1, 3}) {
      for (auto [length, burn_in] : {std::array<size_t, 2>{1, 0}, {2, 0}, {3, 4}}) {
        Buffer buffer(shape_with(capacity, frames, length, burn_in, capacity % 2),
                      Store::Memory::kNew, -1, 0);
        int64_t serials[] = {0, 1'000'000};
        for (int step = 0; step < 1500; ++step) {
          const int64_t stream = below(random_bits(0, draws++), 5) == 0;
          add(buffer, stream, ++serials[stream], below(random_bits(0, draws++), 9) == 0);
          if (buffer.counts().items > 0) sample_and_check(buffer, step % 3);
          if (length == 1 && step % 100 < 70 && buffer.counts().items > 0)
            relabel_and_check(buffer);
          if (step % 500 == 250) buffer.clear();
          buffer.with_store([](Store& store) { store.accept(); });
        }
      }
    }
  }
}

TEST(writers_and_samplers_on_threads_keep_rows_whole) {
  for (size_t length : {1, 3}) {
    Buffer buffer(shape_with(200, 2, length, length - 1, true), Store::Memory::kNew, -1, 0);
    for (int64_t serial = 0; serial < 9; ++serial) add(buffer, 0, serial, false);
    std::vector<std::jthread> threads;
    for (int64_t index : {0, 1}) {
      threads.emplace_back([&, index] {
        for (int64_t serial = 0; serial < 5000; ++serial)
          add(buffer, index, serial, serial % 13 == 0);
      });
      threads.emplace_back([&, index] {
        for (int round = 0; round < 1000; ++round) sample_and_check(buffer, 20 * index);
      });
    }
    threads.clear();
    CHECK(buffer.counts().added == 10'009);
  }
}
