// Gymnasium's MuJoCo tasks, as one env that a Task describes. rlcore/envs/twins/mujoco_tasks.py has
// the descriptions.
//
// An env's object is its tracked position and then MuJoCo's state. Each thread loads that into an
// mjData that it keeps, which stays in its cache, and makes an env checkpoint as plain bytes.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/table.h"
#include "rlcore/interface.h"

namespace rlcore::mujoco {

// Consecutive numbers in an mjData, counted from its qpos. All its arrays are in one block.
struct Span {
  ptrdiff_t at;
  size_t count;
};

// A part of the observation: a function of each number, clipped.
struct Reading {
  enum Kind { kPlain, kSine, kCosine, kDifference };
  Span span;
  Kind kind;
  double low, high;
  ptrdiff_t other;
};

// A condition of health, which only finite numbers meet.
struct Bound {
  Span span;
  double low, high;
  bool closed;
};

// weight * clip(sum of the squares of (reading - centre)), or of its root, is taken off the reward.
struct Cost {
  Reading reading;
  double weight, centre, least, most;
  bool root;
};

// Two positions that are drawn within bounds until their norm is within bounds too.
struct Goal {
  size_t at;
  double x_low, x_high, y_low, y_high, least_norm, most_norm;
};

// The mjData that threads take turns to use, all of one model.
struct Workspaces {
  struct alignas(kCacheLine) Slot {
    void* data;
    double* numbers;
    std::atomic<bool> taken;
  };
  std::vector<Slot> slots;
};

struct Task {
  const void* model;
  std::shared_ptr<Workspaces> workspaces;
  int state_parts;  // as mj_getState takes them
  size_t object_doubles, obs_size;
  Span position, velocity, control;
  int frame_skip;
  bool needs_contact_forces;

  std::vector<double> first_position, first_velocity;
  double position_noise, velocity_noise;
  bool draws_position, normal_velocity;
  std::vector<Goal> goal;  // or none
  size_t still_joints;     // the last so many start at rest

  std::vector<Reading> observation;
  std::vector<Bound> health;
  bool ends_when_unhealthy;

  // The tracked position is the sum of these numbers by their weights, over `tracked_divisor`.
  std::vector<std::pair<ptrdiff_t, double>> tracked;
  double tracked_divisor, seconds;
  double speed_weight, position_weight, healthy_reward, action_weight;
  std::vector<Cost> costs;
};

// Each env has one table, which is its Task. Actions are float32, and observations float64.
void step(const Slice& slice);
void reset(const Slice& slice, const uint32_t* envs, size_t count, const double* options);

}  // namespace rlcore::mujoco
