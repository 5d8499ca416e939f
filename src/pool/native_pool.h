#pragma once

#include <cstddef>
#include <vector>

#include "base/thread_pool.h"
#include "pool/pool.h"
#include "rlcore/interface.h"

namespace rlcore {

// Of one env's observation.
size_t obs_bytes(const EnvType& type);

// Native envs, stepped in slices on threads when the batch is large enough to gain from it.
class NativePool : public Pool {
 public:
  // One time limit per env.
  NativePool(const EnvType& type, std::vector<int32_t> time_limits, size_t threads);

  const EnvType& type() const { return type_; }
  bool writes_every_final() const override { return true; }

  Pcg64& rng(int64_t env) { return rng_[env]; }
  int32_t& steps_left(int64_t env) { return steps_left_[env]; }
  // `options` has a value for each of the type's reset options.
  void reset(Ids ids, std::span<const double> options);

  // Steps up to 256 idle envs from `first` on. Threads may do so at once, for different envs.
  void step_block(size_t first, size_t count, Columns actions, const Results& out);

  double& state(int64_t env, size_t variable) { return state_[variable * stride_ + env]; }
  std::span<std::byte> objects() {
    return std::as_writable_bytes(std::span(objects_)).first(shape().envs * type_.object_bytes);
  }
  double parameter(int64_t env, size_t index) const { return parameters_[index * stride_ + env]; }
  void set_parameter(Ids ids, size_t index, std::span<const double> values);

 private:
  void run(Ids ids, Columns actions, const Results& out) override;

  Slice slice(size_t first, size_t count, Column obs, Fault& fault);

  const EnvType& type_;
  size_t stride_;
  std::vector<double> state_, parameters_, default_options_;
  std::vector<std::max_align_t> objects_;
  bool same_parameters_ = true;
  std::vector<Pcg64> rng_;
  std::vector<int32_t> time_limits_, steps_left_;
  ThreadPool threads_;
};

}  // namespace rlcore
