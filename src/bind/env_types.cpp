// What native envs say of themselves, and the functions that Python hands to them by address.
#include "bind/bind.h"
// After Python's headers.
#include <numpy/random/distributions.h>

#include "envs/builtin.h"
#include "envs/tabular.h"

namespace rlcore {
namespace {

double numpys_normal(Pcg64* rng) {
  bitgen_t source{};
  source.state = rng;
  source.next_uint64 = [](void* self) { return static_cast<Pcg64*>(self)->bits(); };
  source.next_double = [](void* self) { return static_cast<Pcg64*>(self)->uniform(0, 1); };
  return random_standard_normal(&source);
}

double uniform(Pcg64* rng, double low, double high) { return rng->uniform(low, high); }

template <class Function>
uintptr_t address(Function* function) {
  return reinterpret_cast<uintptr_t>(function);
}

py::dict defaults(List<Setting> settings) {
  py::dict named;
  for (const Setting& setting : settings) named[setting.name] = setting.value;
  return named;
}

template <auto kMember, class Owner>
auto listed(const Owner& owner) {
  return std::vector((owner.*kMember).begin(), (owner.*kMember).end());
}

template <auto kMember>
uintptr_t address_in(const EnvType& type) {
  return address(type.*kMember);
}

}  // namespace

void bind_env_types(py::module_& module) {
  py::class_<Field>(module, "EnvField")
      .def_readonly("name", &Field::name)
      .def_readonly("offset", &Field::offset)
      .def_property_readonly(
          "dtype", [](const Field& field) { return field.kind + std::to_string(field.bytes); })
      .def_property_readonly("shape", listed<&Field::shape, Field>)
      .def_readonly("low", &Field::low)
      .def_readonly("high", &Field::high)
      .def_readonly("discrete", &Field::discrete);
  py::class_<EnvType>(module, "EnvType")
      .def_readonly("id", &EnvType::id)
      .def_readonly("time_limit", &EnvType::time_limit)
      .def_readonly("state_size", &EnvType::state_size)
      .def_readonly("object_bytes", &EnvType::object_bytes)
      .def_readonly("obs_is_uint8", &EnvType::obs_is_uint8)
      .def_readonly("obs_bytes", &EnvType::obs_bytes)
      .def_readonly("info_bytes", &EnvType::info_bytes)
      .def_readonly("discrete_actions", &EnvType::discrete_actions)
      .def_readonly("step_nanoseconds", &EnvType::step_nanoseconds)
      .def_readonly("picture_height", &EnvType::picture_height)
      .def_readonly("picture_width", &EnvType::picture_width)
      .def_property_readonly("obs_shape", listed<&EnvType::obs_shape, EnvType>)
      .def_property_readonly("obs_low", listed<&EnvType::obs_low, EnvType>)
      .def_property_readonly("obs_high", listed<&EnvType::obs_high, EnvType>)
      .def_property_readonly("obs_fields", listed<&EnvType::obs_fields, EnvType>)
      .def_property_readonly("info_fields", listed<&EnvType::info_fields, EnvType>)
      .def_property_readonly("action_low", listed<&EnvType::action_low, EnvType>)
      .def_property_readonly("action_high", listed<&EnvType::action_high, EnvType>)
      .def_property_readonly("action_choices", listed<&EnvType::action_choices, EnvType>)
      .def_property_readonly("tables", listed<&EnvType::tables, EnvType>)
      .def_property_readonly("step", address_in<&EnvType::step>)
      .def_property_readonly("reset", address_in<&EnvType::reset>)
      .def_property_readonly("draw", address_in<&EnvType::draw>)
      .def_property_readonly("parameters",
                             [](const EnvType& type) { return defaults(type.parameters); })
      .def_property_readonly("reset_options",
                             [](const EnvType& type) { return defaults(type.reset_options); })
      .def_static(
          "from_library",
          [](uintptr_t describe) {
            return reinterpret_cast<const EnvType* (*)(NormalSource)>(describe)(normal_source);
          },
          py::return_value_policy::reference);
  py::dict types;
  for (const EnvType& type : builtin_envs())
    types[type.id] = py::cast(&type, py::return_value_policy::reference);
  module.attr("builtin_envs") = types;
  module.attr("env_interface_version") = kInterfaceVersion;

  normal_source = numpys_normal;
  module.attr("rng_functions") =
      py::dict("uniform"_a = address(uniform), "normal"_a = address(numpys_normal));
  module.attr("tabular_functions") =
      py::make_tuple(address(tabular::step), address(tabular::reset));
}

}  // namespace rlcore
