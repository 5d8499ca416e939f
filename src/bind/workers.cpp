#include "base/process.h"
#include "base/shared_memory.h"
#include "bind/bind.h"
#include "pool/process_pool.h"
#include "python/env_runner.h"

namespace rlcore {
namespace {

size_t checked_worker(const WorkerSignals& signals, size_t worker) {
  if (worker >= signals.workers()) throw py::index_error("no such worker");
  return worker;
}

// A worker's envs, joined to the pool's shared rows.
class WorkerLoop {
 public:
  WorkerLoop(std::shared_ptr<WorkerSignals> signals, size_t worker, const py::list& envs,
             std::shared_ptr<StepFormat> format, int rows_descriptor)
      : signals_(std::move(signals)),
        worker_(checked_worker(*signals_, worker)),
        rows_(format->shape(), rows_descriptor),
        runner_(envs, signals_->first_env(worker), format) {
    if (signals_->first_env(worker) + envs.size() != signals_->first_env(worker + 1)) {
      throw py::value_error("these are not the worker's envs");
    }
  }

  void serve() {
    signals_->serve(worker_,
                    [&](size_t env) { runner_.step(env, rows_.actions(), rows_.results()); });
  }

  void reset(size_t env, const py::dict& arguments) {
    if (!runner_.has(env)) throw py::index_error("no such env");
    runner_.reset(env, arguments, rows_.results());
  }

 private:
  std::shared_ptr<WorkerSignals> signals_;
  size_t worker_;
  SharedRows rows_;
  EnvRunner runner_;
};

}  // namespace

void bind_workers(py::module_& module) {
  module.def("die_with_parent", die_with_parent);
  // The descriptor of new shared memory, which is the caller's to close.
  module.def("unnamed_memory", [](size_t bytes) {
    return py::module_::import("os").attr("dup")(SharedMemory::create(bytes).descriptor());
  });

  py::class_<WorkerSignals, std::shared_ptr<WorkerSignals>>(module, "WorkerSignals")
      .def(py::init([](size_t envs, size_t workers, int descriptor) {
             if (workers == 0 || workers > envs) throw py::value_error("each worker needs an env");
             return std::make_shared<WorkerSignals>(envs, workers, descriptor);
           }),
           "envs"_a, "workers"_a, "descriptor"_a = -1)
      .def_property_readonly("descriptor", &WorkerSignals::descriptor)
      .def("first_env", &WorkerSignals::first_env)
      .def("summon",
           [](WorkerSignals& self, size_t worker) { self.summon(checked_worker(self, worker)); })
      .def("cancel",
           [](WorkerSignals& self, size_t worker) { self.cancel(checked_worker(self, worker)); })
      .def("clear",
           [](WorkerSignals& self, size_t worker) { self.clear(checked_worker(self, worker)); })
      .def("enter", [](WorkerSignals& self, size_t worker,
                       int64_t env) { self.enter(checked_worker(self, worker), env); })
      .def("report_failure",
           [](WorkerSignals& self, size_t worker) {
             self.report_failure(checked_worker(self, worker));
           })
      .def("failed",
           [](const WorkerSignals& self, size_t worker) {
             return self.worker(checked_worker(self, worker)).failed.load();
           })
      .def("activity", [](const WorkerSignals& self, size_t index) {
        const auto& worker = self.worker(checked_worker(self, index));
        const int64_t env = worker.env;
        return std::pair(env, worker.calls.load());
      });

  py::class_<ProcessPool, Pool, std::shared_ptr<ProcessPool>>(module, "ProcessPool")
      .def(py::init([](const StepFormat& format, std::shared_ptr<WorkerSignals> signals,
                       ProcessPool::Supervise supervise, bool can_restart) {
        if (!signals || signals->envs() != format.shape().envs)
          throw py::value_error("the signals are another pool's");
        return std::make_shared<ProcessPool>(format.shape(), std::move(signals),
                                             std::move(supervise), can_restart);
      }))
      .def_property_readonly("rows_descriptor", &ProcessPool::rows_descriptor)
      .def("fetch_reset",
           [](ProcessPool& pool, py::handle ids) {
             pool.fetch_reset(parse_ids(ids, pool.shape().envs));
           })
      .def("restarted", &ProcessPool::restarted);

  py::class_<WorkerLoop>(module, "WorkerLoop")
      .def(py::init<std::shared_ptr<WorkerSignals>, size_t, const py::list&,
                    std::shared_ptr<StepFormat>, int>(),
           "signals"_a.none(false), "worker"_a, "envs"_a, "format"_a.none(false),
           "rows_descriptor"_a)
      .def("serve", &WorkerLoop::serve)
      .def("reset", &WorkerLoop::reset);
}

}  // namespace rlcore
