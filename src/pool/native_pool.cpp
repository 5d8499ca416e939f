#include "pool/native_pool.h"

#include <algorithm>
#include <bit>

namespace rlcore {
namespace {

// Few enough envs that the passes after the env's own find their data in L1.
constexpr size_t kBlock = 256;
// Less work than this is done sooner than another thread can be told of it.
constexpr double kNanosecondsPerThread = 8000;

PoolShape shape_of(const EnvType& type, size_t envs) {
  return {envs,
          {obs_bytes(type)},
          {},
          {type.discrete_actions ? sizeof(int64_t) : type.action_low.size() * sizeof(float)}};
}

void raise_any(const Fault& fault, size_t first) {
  if (fault.env >= 0) throw EnvFault(first + static_cast<size_t>(fault.env), fault.message);
}

// Lists the set flags, eight at a time since most are clear.
size_t list_set(const uint8_t* flags, size_t count, uint32_t* listed) {
  static_assert(std::endian::native == std::endian::little);
  size_t found = 0, i = 0;
  for (; i + 64 <= count; i += 64) {
    uint64_t bits = 0;
    for (size_t word = 0; word < 8; ++word) {
      uint64_t bytes;
      std::memcpy(&bytes, flags + i + 8 * word, 8);
      bits |= (bytes * 0x0102040810204080 >> 56) << (8 * word);
    }
    for (; bits; bits &= bits - 1) listed[found++] = i + std::countr_zero(bits);
  }
  for (; i < count; ++i) {
    if (flags[i]) listed[found++] = i;
  }
  return found;
}

}  // namespace

size_t obs_bytes(const EnvType& type) {
  size_t bytes = type.obs_is_uint8 ? 1 : sizeof(float);
  for (size_t extent : type.obs_shape) bytes *= extent;
  return bytes;
}

NativePool::NativePool(const EnvType& type, std::vector<int32_t> time_limits, size_t threads)
    : Pool(shape_of(type, time_limits.size())),
      type_(type),
      // Off a power of two, or all of an env's variables would compete for one cache set.
      stride_(round_up(time_limits.size(), 16) + 8),
      state_(type.state_size * stride_),
      objects_(time_limits.size() * type.object_bytes / sizeof(std::max_align_t) + 1),
      rng_(time_limits.size()),
      time_limits_(std::move(time_limits)),
      steps_left_(time_limits_),
      threads_(threads) {
  for (const Setting& parameter : type.parameters)
    parameters_.insert(parameters_.end(), stride_, parameter.value);
  for (const Setting& option : type.reset_options) default_options_.push_back(option.value);
}

Slice NativePool::slice(size_t first, size_t count, Column obs, Fault& fault) {
  return {.count = count,
          .stride = stride_,
          .state = state_.empty() ? nullptr : &state_[first],
          .objects = objects().data() + first * type_.object_bytes,
          .parameters = parameters_.data() + (same_parameters_ ? 0 : first),
          .same_parameters = same_parameters_,
          .rng = &rng_[first],
          .action = nullptr,
          .obs = obs.row(first),
          .reward = nullptr,
          .terminated = nullptr,
          .fault = &fault};
}

void NativePool::reset(Ids ids, std::span<const double> options) {
  const std::vector<uint32_t> envs(ids.begin(), ids.end());
  Fault fault;
  type_.reset(slice(0, shape().envs, outputs().obs()[0], fault), envs.data(), envs.size(),
              options.data());
  raise_any(fault, 0);
  for (int64_t env : ids) steps_left_[env] = time_limits_[env];
}

void NativePool::set_parameter(Ids ids, size_t index, std::span<const double> values) {
  for (size_t k = 0; k < ids.size(); ++k) parameters_[index * stride_ + ids[k]] = values[k];
  same_parameters_ = true;
  for (size_t p = 0; p < type_.parameters.size(); ++p) {
    for (int64_t env : all()) same_parameters_ &= parameter(env, p) == parameter(0, p);
  }
}

void NativePool::step_block(size_t first, size_t count, Columns actions, const Results& out) {
  const Column obs = out.obs()[0], final_obs = out.final_obs()[0];
  Fault fault;
  Slice block = slice(first, count, obs, fault);
  block.action = actions[0].row(first);
  block.reward = out.reward() + first;
  block.terminated = out.terminated() + first;
  type_.step(block);
  raise_any(fault, first);
  std::memcpy(final_obs.row(first), obs.row(first), count * obs.row_bytes);

  int32_t* __restrict steps_left = &steps_left_[first];
  const auto* __restrict terminated = reinterpret_cast<uint8_t*>(block.terminated);
  auto* __restrict truncated = reinterpret_cast<uint8_t*>(out.truncated() + first);
  auto* __restrict ended = reinterpret_cast<uint8_t*>(out.first() + first);
  for (size_t i = 0; i < count; ++i) {
    truncated[i] = --steps_left[i] <= 0;
    ended[i] = truncated[i] | terminated[i];
  }

  uint32_t listed[kBlock];
  const size_t found = list_set(ended, count, listed);
  if (found == 0) return;
  type_.reset(block, listed, found, default_options_.data());
  raise_any(fault, first);
  for (size_t k = 0; k < found; ++k) steps_left[listed[k]] = time_limits_[first + listed[k]];
}

void NativePool::run(Ids ids, Columns actions, const Results& out) {
  const auto step_range = [&](size_t first, size_t count) {
    for (size_t done = 0; done < count; done += kBlock) {
      step_block(first + done, std::min(kBlock, count - done), actions, out);
    }
  };
  const auto step_part = [&](size_t begin, size_t end) {
    if (ids.size() == shape().envs) return step_range(begin, end - begin);
    for_each_run(ids.subspan(begin, end - begin),
                 [&](size_t, size_t first, size_t count) { step_range(first, count); });
  };
  const auto worth =
      static_cast<size_t>(ids.size() * type_.step_nanoseconds / kNanosecondsPerThread);
  Released released(worth > 0);
  const size_t parts = std::min(worth, threads_.threads());
  if (parts <= 1) return step_part(0, ids.size());
  // Whole cache lines of flags to each thread, unless there are few envs and so slow ones.
  const size_t even = (ids.size() + parts - 1) / parts,
               share = even < kCacheLine ? even : round_up(even, kCacheLine);
  std::vector<std::exception_ptr> faults(parts);
  threads_.run(parts, [&](size_t part) {
    try {
      step_part(std::min(part * share, ids.size()), std::min((part + 1) * share, ids.size()));
    } catch (...) {
      faults[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr& fault : faults) {
    if (fault) std::rethrow_exception(fault);
  }
}

}  // namespace rlcore
