// Orchard: pick apples on a 6x6 grid while a wasp closes in.
//
//   rlcore train ppo examples/orchard.cpp
//
// An apple pays 1, and the next grows on any other cell. A sting costs 1 and ends the game.
// orchard.py is the same game in Python.
#include <rlcore/env.h>

struct Orchard {
  static constexpr int kSide = 6, kCells = kSide * kSide;

  static constexpr const char* kId = "Orchard-v0";
  static constexpr int32_t kTimeLimit = 100;
  static constexpr int64_t kDiscreteActions = 4;  // up, right, down, left
  using Obs = uint8_t[3][kSide][kSide];           // the picker, the apple, the wasp
  static constexpr float kObsLow[] = {0}, kObsHigh[] = {255};
  // The chance that the wasp moves in a step.
  static constexpr rlcore::Setting kParameters[] = {{"wasp_speed", 0.25}};

  struct Cell {
    int row, column;
    bool operator==(const Cell&) const = default;
  };
  Cell picker, apple, wasp;

  void reset(rlcore::Context& context) {
    picker = numbered(context.rng.below(kCells));
    wasp = {(picker.row + kSide / 2) % kSide, (picker.column + kSide / 2) % kSide};
    grow_apple(context);
  }

  rlcore::Outcome step(int64_t action, rlcore::Context& context) {
    picker.row = std::clamp(picker.row + (action == 2) - (action == 0), 0, kSide - 1);
    picker.column = std::clamp(picker.column + (action == 1) - (action == 3), 0, kSide - 1);
    if (context.rng.uniform(0, 1) < context.parameter(0)) {
      const int down = picker.row - wasp.row, right = picker.column - wasp.column;
      if (std::abs(down) > std::abs(right)) {
        wasp.row += down > 0 ? 1 : -1;
      } else {
        wasp.column += (right > 0) - (right < 0);
      }
    }
    if (wasp == picker) return {.reward = -1, .terminated = true};
    const bool picked = apple == picker;
    if (picked) grow_apple(context);
    return {.reward = picked ? 1.0 : 0.0, .terminated = false};
  }

  void observe(Obs& obs) const {
    int channel = 0;
    for (const Cell& cell : {picker, apple, wasp}) obs[channel++][cell.row][cell.column] = 255;
  }

  static Cell numbered(int number) { return {number / kSide, number % kSide}; }

  void grow_apple(rlcore::Context& context) {
    const int ahead = 1 + context.rng.below(kCells - 1);
    apple = numbered((picker.row * kSide + picker.column + ahead) % kCells);
  }
};

RLCORE_ENV(Orchard)
