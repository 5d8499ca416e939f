// Reads the dataclasses of rlcore.envs.twins.mujoco_task, whose fields have these structs' names.
#include "envs/mujoco.h"

#include "bind/bind.h"
#include "envs/mujoco_library.h"

namespace rlcore {
namespace {

using namespace mujoco;

#define RLCORE_READ(field) read(to.field, from.attr(#field))

template <class T>
void read(T& to, py::handle from) {
  to = from.cast<T>();
}

void read(Span& to, py::handle from) { RLCORE_READ(at), RLCORE_READ(count); }

void read(Reading& to, py::handle from) {
  RLCORE_READ(span), RLCORE_READ(low), RLCORE_READ(high), RLCORE_READ(other);
  to.kind = static_cast<Reading::Kind>(from.attr("kind").cast<int>());
}

void read(Bound& to, py::handle from) {
  RLCORE_READ(span), RLCORE_READ(low), RLCORE_READ(high), RLCORE_READ(closed);
}

void read(Cost& to, py::handle from) {
  RLCORE_READ(reading), RLCORE_READ(weight), RLCORE_READ(centre);
  RLCORE_READ(least), RLCORE_READ(most), RLCORE_READ(root);
}

void read(Goal& to, py::handle from) {
  RLCORE_READ(at), RLCORE_READ(x_low), RLCORE_READ(x_high), RLCORE_READ(y_low), RLCORE_READ(y_high);
  RLCORE_READ(least_norm), RLCORE_READ(most_norm);
}

template <class T>
void read(std::vector<T>& to, py::handle from) {
  for (py::handle item : from) read(to.emplace_back(), item);
}

Task make_task(py::handle from, uintptr_t model, std::shared_ptr<Workspaces> workspaces,
               int state_parts, size_t object_doubles) {
  Task to{};
  to.model = reinterpret_cast<const void*>(model);
  to.workspaces = std::move(workspaces);
  to.state_parts = state_parts;
  to.object_doubles = object_doubles;
  RLCORE_READ(obs_size), RLCORE_READ(position), RLCORE_READ(velocity), RLCORE_READ(control);
  RLCORE_READ(frame_skip), RLCORE_READ(needs_contact_forces);
  RLCORE_READ(first_position), RLCORE_READ(first_velocity);
  RLCORE_READ(position_noise), RLCORE_READ(velocity_noise);
  RLCORE_READ(draws_position), RLCORE_READ(normal_velocity);
  RLCORE_READ(goal), RLCORE_READ(still_joints);
  RLCORE_READ(observation), RLCORE_READ(health), RLCORE_READ(ends_when_unhealthy);
  RLCORE_READ(tracked), RLCORE_READ(tracked_divisor), RLCORE_READ(seconds);
  RLCORE_READ(speed_weight), RLCORE_READ(position_weight);
  RLCORE_READ(healthy_reward), RLCORE_READ(action_weight), RLCORE_READ(costs);
  return to;
}

}  // namespace

void bind_mujoco(py::module_& module) {
  module.def("load_mujoco", [](py::handle address_of) {
    Library::load([&](const char* name) {
      return reinterpret_cast<void*>(address_of(name).cast<uintptr_t>());
    });
    return std::pair(reinterpret_cast<uintptr_t>(mujoco::step),
                     reinterpret_cast<uintptr_t>(mujoco::reset));
  });
  // The addresses of each mjData and of its qpos. `owner` has those, and the model.
  py::class_<Workspaces, std::shared_ptr<Workspaces>>(module, "MujocoWorkspaces")
      .def(py::init(
          [](const std::vector<std::pair<uintptr_t, uintptr_t>>& addresses, py::object owner) {
            std::shared_ptr<Workspaces> made(
                new Workspaces{std::vector<Workspaces::Slot>(addresses.size())},
                [owner](Workspaces* unused) { delete unused; });
            for (size_t k = 0; k < addresses.size(); ++k) {
              made->slots[k].data = reinterpret_cast<void*>(addresses[k].first);
              made->slots[k].numbers = reinterpret_cast<double*>(addresses[k].second);
            }
            return made;
          }));
  py::class_<Task>(module, "MujocoTask").def(py::init(&make_task));
}

}  // namespace rlcore
