// What a replay buffer is built from. Every process that shares one has the same.
#pragma once

#include <cstddef>
#include <vector>

namespace rlcore {

struct BufferShape {
  size_t capacity = 1, streams = 1;
  // Bytes per row of each leaf.
  std::vector<size_t> obs, action, fields, state;
  // The observation leaves whose first axis is `frames` frames, oldest first.
  std::vector<bool> stacked;
  size_t frames = 1;
  // The fields that describe a step's successor, and so come from the end of an n-step window.
  std::vector<size_t> successor_fields;

  // What is sampled is an item: `length` steps that start every `stride` steps of an episode, after
  // up to `burn_in` earlier ones. Without `sequences` it is one step, read with its n-step window.
  bool sequences = false;
  size_t burn_in = 0, length = 1, stride = 1;
  size_t n_step = 1;
  double gamma = 0.99;

  bool prioritized = false;
  double alpha = 0, epsilon = 0;
  bool weigh_by_buffer = false;
  // Beta moves from its start to its end over this many added steps.
  double beta_start = 0, beta_end = 0, beta_steps = 1;

  // If above 0: after `warm_up` steps, this many are sampled per step added. Writers may be `slack`
  // added steps ahead of that, and a wait for the other side fails after `timeout` seconds.
  double samples_per_insert = 0, warm_up = 0, slack = 0, timeout = 0;

  // Each stream's newest observation waits for its transition in slots beyond the capacity.
  size_t slots() const { return capacity + streams * frames; }
  // Sequences are too sparse among the slots to be found by trying slots at random, so they are
  // drawn from a tree even when their masses are all 1.
  bool has_tree() const { return prioritized || sequences; }
  // How many links before its first step an item can start reading.
  size_t history() const { return burn_in + frames - 1; }
};

}  // namespace rlcore
