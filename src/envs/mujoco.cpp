#include "envs/mujoco.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <thread>

#include "envs/mujoco_library.h"

namespace rlcore::mujoco {
namespace {

// As numpy.clip, which keeps a NaN and takes bounds in either order.
double clip(double value, double low, double high) {
  value = value < low ? low : value;
  return value > high ? high : value;
}

// One env, in a workspace.
struct Simulation {
  const Task& task;
  void* data;
  double* numbers;
  const Slice& slice;
  size_t index;

  double* object() const {
    return static_cast<double*>(slice.objects) + index * task.object_doubles;
  }

  double read(const Reading& reading, size_t k) const {
    double value = numbers[reading.span.at + k];
    if (reading.kind == Reading::kSine) value = std::sin(value);
    if (reading.kind == Reading::kCosine) value = std::cos(value);
    if (reading.kind == Reading::kDifference) value -= numbers[reading.other + k];
    return clip(value, reading.low, reading.high);
  }

  bool is_healthy() const {
    return std::ranges::all_of(task.health, [&](const Bound& bound) {
      const double* first = numbers + bound.span.at;
      return std::all_of(first, first + bound.span.count, [&](double x) {
        return bound.closed ? std::isfinite(x) && bound.low <= x && x <= bound.high
                            : bound.low < x && x < bound.high;
      });
    });
  }

  double tracked_position() const {
    double total = 0;
    for (const auto& [at, weight] : task.tracked) total += weight * numbers[at];
    return total / task.tracked_divisor;
  }

  double costs(const float* action) const {
    // In single precision, as NumPy has it.
    float effort = 0;
    for (size_t k = 0; k < task.control.count; ++k) effort += action[k] * action[k];
    double total = task.action_weight ? static_cast<float>(task.action_weight) * effort : 0;
    for (const Cost& cost : task.costs) {
      double squares = 0;
      for (size_t k = 0; k < cost.reading.span.count; ++k) {
        const double distance = read(cost.reading, k) - cost.centre;
        squares += distance * distance;
      }
      total +=
          clip(cost.weight * (cost.root ? std::sqrt(squares) : squares), cost.least, cost.most);
    }
    return total;
  }

  void observe_and_save() const {
    double* obs = static_cast<double*>(slice.obs) + index * task.obs_size;
    for (const Reading& reading : task.observation) {
      for (size_t k = 0; k < reading.span.count; ++k) *obs++ = read(reading, k);
    }
    // Kept, since after a step the bodies' positions are not those of the state.
    object()[0] = tracked_position();
    Library::get_state(task.model, data, object() + 1, task.state_parts);
  }

  void step() const {
    const float* action = static_cast<const float*>(slice.action) + index * task.control.count;
    Library::set_state(task.model, data, object() + 1, task.state_parts);
    std::copy_n(action, task.control.count, numbers + task.control.at);
    for (int frame = 0; frame < task.frame_skip; ++frame) Library::step(task.model, data);
    if (task.needs_contact_forces) Library::contact_forces(task.model, data);

    const double before = object()[0];
    observe_and_save();
    const bool healthy = is_healthy();
    const double progress = task.speed_weight * ((object()[0] - before) / task.seconds) +
                            task.position_weight * object()[0];
    slice.reward[index] = progress + healthy * task.healthy_reward - costs(action);
    slice.terminated[index] = !healthy && task.ends_when_unhealthy;
  }

  void reset() const {
    Library::reset_data(task.model, data);
    Pcg64& rng = slice.rng[index];
    double *position = numbers + task.position.at, *velocity = numbers + task.velocity.at;
    for (size_t k = 0; k < task.position.count; ++k) {
      position[k] = task.first_position[k];
      if (task.draws_position)
        position[k] += rng.uniform(-task.position_noise, task.position_noise);
    }
    for (const Goal& goal : task.goal) {
      double x, y, norm;
      do {
        x = rng.uniform(goal.x_low, goal.x_high);
        y = rng.uniform(goal.y_low, goal.y_high);
        norm = std::sqrt(x * x + y * y);
      } while (norm <= goal.least_norm || norm >= goal.most_norm);
      position[goal.at] = x;
      position[goal.at + 1] = y;
    }
    const double scale = task.velocity_noise;
    for (size_t k = 0; k < task.velocity.count; ++k) {
      const double noise = task.normal_velocity ? scale * rng.normal() : rng.uniform(-scale, scale);
      velocity[k] =
          k + task.still_joints < task.velocity.count ? task.first_velocity[k] + noise : 0;
    }
    Library::forward(task.model, data);
    observe_and_save();
  }
};

Workspaces::Slot& take(Workspaces& workspaces) {
  thread_local size_t usual = 0;
  for (const size_t count = workspaces.slots.size();; std::this_thread::yield()) {
    for (size_t tried = 0; tried < count; ++tried, ++usual) {
      Workspaces::Slot& slot = workspaces.slots[usual % count];
      if (!slot.taken.exchange(true, std::memory_order_acquire)) return slot;
    }
  }
}

// Gives false after a fault.
template <void (Simulation::*kWork)() const>
bool simulate(const Slice& slice, size_t index, const char* doing) {
  const auto& task = *static_cast<const Task*>(slice.tables[index].data);
  Workspaces::Slot& slot = take(*task.workspaces);
  Simulation simulation{task, slot.data, slot.numbers, slice, index};
  const char* error =
      Library::guarded([](void* self) { (static_cast<Simulation*>(self)->*kWork)(); }, &simulation);
  if (error) {
    slice.fault->env = static_cast<int64_t>(index);
    std::snprintf(slice.fault->message, sizeof(Fault::message), "%s failed in MuJoCo: %.900s",
                  doing, error);
    // The error left MuJoCo's stack as it was.
    Library::guarded(
        [](void* self) {
          const auto& failed = *static_cast<Simulation*>(self);
          Library::reset_data(failed.task.model, failed.data);
        },
        &simulation);
  }
  slot.taken.store(false, std::memory_order_release);
  return !error;
}

}  // namespace

void step(const Slice& slice) {
  for (size_t index = 0; index < slice.count; ++index) {
    if (!simulate<&Simulation::step>(slice, index, "step")) return;
  }
}

void reset(const Slice& slice, const uint32_t* envs, size_t count, const double*) {
  for (size_t index : std::span(envs, count)) {
    if (!simulate<&Simulation::reset>(slice, index, "reset")) return;
  }
}

}  // namespace rlcore::mujoco
