#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "pool/pool.h"
#include "pool/records.h"
#include "rlcore/interface.h"

namespace rlcore {

// An env's functions and sizes, as an EnvType has them, and the layout of what it reads and writes.
struct NativeEnv {
  decltype(EnvType::step) step;
  decltype(EnvType::reset) reset;
  decltype(EnvType::draw) draw = nullptr;
  size_t state_size = 0, object_bytes = 0, picture_bytes = 0, tables = 0;
  std::vector<double> parameters = {}, reset_options = {};
  double step_nanoseconds;
  RecordLayout obs, action, info = {};
  // Whether these rows of that leaf of the observation are within its space. An env without it is
  // trusted never to fail, to write one array and no info, and to know its step_nanoseconds.
  std::function<bool(size_t, const std::byte*, size_t)> accepts = {};
};

// An env that takes longer than this costs more than a policy, or than handing work to a thread.
inline constexpr double kSlowStepNanoseconds = 2000;

// Native envs, stepped in slices on threads when the batch is large enough to gain from it.
class NativePool : public Pool {
 public:
  // One time limit per env, of which 0 is none.
  NativePool(NativeEnv env, std::vector<int32_t> time_limits, size_t threads);

  const NativeEnv& env() const { return env_; }
  bool writes_every_final() const override { return true; }
  // The recent cost of one env's step. It decides who does the work, and changes no result.
  double step_nanoseconds() const { return step_nanoseconds_.load(std::memory_order_relaxed); }

  void seed(int64_t env, const Pcg64& rng);
  Pcg64& rng(int64_t env) { return rng_[env]; }
  int32_t& steps_left(int64_t env) { return steps_left_[env]; }
  // `options` has a value for each of the env's reset options.
  void reset(Ids ids, std::span<const double> options);

  // Steps idle envs from `first` on. Threads may do so at once, for different envs.
  void step_range(size_t first, size_t count, Columns actions, const Results& out);

  double& state(int64_t env, size_t variable) { return state_[variable * stride_ + env]; }
  std::span<std::byte> objects() {
    return std::as_writable_bytes(std::span(objects_)).first(shape().envs * env_.object_bytes);
  }
  double parameter(int64_t env, size_t index) const { return parameters_[index * stride_ + env]; }
  void set_parameter(Ids ids, size_t index, std::span<const double> values);
  // Every env needs each of its tables before its first reset. `owner` keeps the data alive.
  void set_table(Ids ids, size_t index, const TableView& view, std::shared_ptr<const void> owner);

  void draw(size_t env, std::span<uint8_t> picture);
  // From now on, each env is drawn as its episode ends, since it is reset within that step.
  void keep_last_pictures() { last_pictures_.resize(shape().envs * env_.picture_bytes); }
  std::span<uint8_t> last_picture(size_t env) {
    return std::span(last_pictures_).subspan(env * env_.picture_bytes, env_.picture_bytes);
  }

 private:
  enum { kObsRecords, kActionRecords, kInfoRecords };

  void run(Ids ids, Columns actions, const Results& out) override;
  void step_block(size_t first, size_t count, Columns actions, const Results& out);
  void call_step(const Slice& block, size_t first);
  // Moves what these envs wrote to their rows of the columns, and checks it.
  void publish(size_t first, size_t count, const Results& out, const char* doing) const;
  Slice slice(size_t first, size_t count, const Results& out, Fault& fault);

  const NativeEnv env_;
  const bool obs_in_place_, actions_in_place_;
  size_t stride_;
  std::vector<double> state_, parameters_;
  std::vector<std::max_align_t> objects_;
  bool same_parameters_ = true;
  std::vector<Pcg64> rng_;
  std::vector<int32_t> time_limits_, steps_left_;
  Table records_;
  std::vector<TableView> tables_;
  std::vector<std::shared_ptr<const void>> table_owners_;
  std::vector<uint8_t> last_pictures_;
  alignas(kCacheLine) std::atomic<double> step_nanoseconds_;
  ThreadPool threads_;
};

}  // namespace rlcore
