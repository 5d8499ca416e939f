#include "bind/bind.h"
#include "python/python_pools.h"
#include "python/stepper.h"

namespace rlcore {
void bind_pools(py::module_& module) {
  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def_property_readonly("steps_subsets", &Pool::steps_subsets)
      .def_property_readonly("version", &Pool::version)
      .def("reported",
           [](const Pool& pool, size_t env) {
             const ReportedEpisode episode =
                 pool.outputs().reported()[within(env, pool.shape().envs)];
             return std::pair(episode.total_reward, episode.length);
           })
      .def("settle",
           [](Pool& pool, py::handle ids) { pool.settle(parse_ids(ids, pool.shape().envs)); })
      .def("exclusively", [](Pool& pool, py::handle action) {
        const Pool::Use use(pool);
        return action();
      });
  py::class_<InProcessPool, Pool, std::shared_ptr<InProcessPool>>(module, "InProcessPool")
      .def(py::init<const py::list&, std::shared_ptr<StepFormat>>(), "envs"_a,
           "format"_a.none(false))
      .def("reset", &InProcessPool::reset);
  py::class_<BatchedPool, Pool, std::shared_ptr<BatchedPool>>(module, "BatchedPool")
      .def(py::init<py::object, std::shared_ptr<StepFormat>>(), "step"_a, "format"_a.none(false))
      .def("show", &BatchedPool::show);
  py::class_<Stepper>(module, "Stepper")
      .def(py::init<std::shared_ptr<Pool>, std::shared_ptr<StepFormat>>(), "pool"_a.none(false),
           "format"_a.none(false))
      .def("step", &Stepper::step)
      .def("send", &Stepper::send)
      .def("receive", &Stepper::receive)
      .def("reset", &Stepper::reset);
}

}  // namespace rlcore
