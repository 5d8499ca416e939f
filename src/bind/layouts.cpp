#include "bind/bind.h"
#include "python/step_format.h"

namespace rlcore {

void bind_layouts(py::module_& module) {
  py::enum_<Leaf::Floats>(module, "Floats")
      .value("ANY", Leaf::Floats::kAny)
      .value("NOT_NAN", Leaf::Floats::kNotNan)
      .value("FINITE", Leaf::Floats::kFinite);
  py::class_<Leaf>(module, "Leaf")
      .def(py::init<std::string, int, std::vector<npy_intp>, Leaf::Floats, std::vector<int64_t>,
                    std::vector<int64_t>>());
  py::class_<Layout>(module, "Layout").def(py::init<std::string, py::handle>());
  py::class_<StepFormat, std::shared_ptr<StepFormat>>(module, "StepFormat")
      .def(py::init<Layout, Layout, Layout, size_t, bool, py::type>())
      .def("ended", &StepFormat::ended)
      .def_property_readonly("result_bytes", [](const StepFormat& format) {
        return Table::bytes_needed(format.shape().result_rows(), format.shape().envs);
      });
  module.def("parse_ids", parse_ids);
}

}  // namespace rlcore
