#include "pool/worker_signals.h"

#include "base/host.h"

namespace rlcore {
namespace {

// Long enough to span a cheap policy's turn.
constexpr double kWorkerPatience = 300e-6;
constexpr double kLongSleep = 3600;

SharedMemory create_or_attach(size_t bytes, int descriptor) {
  return descriptor < 0 ? SharedMemory::create(bytes) : SharedMemory::attach(descriptor, bytes);
}

}  // namespace

WorkerSignals::WorkerSignals(size_t envs, size_t workers, int descriptor)
    : envs_(envs),
      workers_(workers),
      memory_(create_or_attach(sizeof(Caller) + workers * (sizeof(Worker) + kCacheLine) + envs,
                               descriptor)) {
  for (size_t env = 0; env < envs; ++env) flag_offsets_.push_back(worker_of(env) * kCacheLine);
}

void WorkerSignals::summon(size_t index) {
  worker(index).command = true;
  worker(index).notifier.notify();
}

void WorkerSignals::cancel(size_t index) {
  for (size_t env = first_env(index); env < first_env(index + 1); ++env) requested(env) = false;
}

void WorkerSignals::clear(size_t index) {
  cancel(index);
  worker(index).env = -1;
  worker(index).command = false;
  worker(index).failed = false;
}

void WorkerSignals::enter(size_t index, int64_t env) {
  Worker& self = worker(index);
  self.calls.store(self.calls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  self.env.store(env, std::memory_order_release);
}

bool WorkerSignals::any_requested() const {
  for (size_t env = 0; env < envs_; ++env) {
    if (requested(env)) return true;
  }
  return false;
}

void WorkerSignals::serve(size_t index, const std::function<void(size_t)>& step) {
  Worker& self = worker(index);
  Waiter waiter(kWorkerPatience);
  const size_t begin = first_env(index), end = first_env(index + 1);
  while (true) {
    const uint32_t seen = self.notifier.count();
    bool stepped = false;
    for (size_t env = begin; env < end; ++env) {
      if (!requested(env)) continue;
      enter(index, static_cast<int64_t>(env));
      step(env);
      requested(env) = false;
      stepped = true;
      if (caller().eager) caller().notifier.notify();
    }
    enter(index, -1);
    if (stepped && !any_requested()) caller().notifier.notify();
    if (self.command.exchange(false)) return;
    // The env's own threads may need the interpreter meanwhile.
    Released released;
    waiter.wait(self.notifier, seen, kLongSleep);
  }
}

void WorkerSignals::report_failure(size_t index) {
  Worker& self = worker(index);
  self.failed = true;
  caller().notifier.notify();
}

SharedRows::SharedRows(const PoolShape& shape, int descriptor)
    : shape_(shape),
      memory_(create_or_attach(Table::bytes_needed(shape.action, shape.envs) +
                                   Table::bytes_needed(shape.result_rows(), shape.envs),
                               descriptor)),
      actions_(shape.action, shape.envs, memory_.data()),
      results_(shape.result_rows(), shape.envs,
               memory_.data() + Table::bytes_needed(shape.action, shape.envs)) {}

}  // namespace rlcore
