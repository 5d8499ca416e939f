#include "pool/native_pool.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rlcore {
namespace {

// Few enough envs that the passes after the env's own find their data in L1.
constexpr size_t kBlock = 256;
// Less work than this is done sooner than another thread can be told of it.
constexpr double kNanosecondsPerThread = 8000;

// One in so many of a thread's blocks is timed.
constexpr unsigned kBlocksPerTiming = 17;

PoolShape shape_of(const NativeEnv& env, size_t envs) {
  // Each info value is followed by whether it is present.
  std::vector<size_t> info;
  for (size_t bytes : env.info.column_bytes()) info.insert(info.end(), {bytes, 1});
  return {envs, env.obs.column_bytes(), info, env.action.column_bytes()};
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

NativePool::NativePool(NativeEnv env, std::vector<int32_t> time_limits, size_t threads)
    : Pool(shape_of(env, time_limits.size())),
      env_(std::move(env)),
      obs_in_place_(env_.obs.is_a_column()),
      actions_in_place_(env_.action.is_a_column()),
      // Off a power of two, or all of an env's variables would compete for one cache set.
      stride_(round_up(time_limits.size(), 16) + 8),
      state_(env_.state_size * stride_),
      objects_(time_limits.size() * env_.object_bytes / sizeof(std::max_align_t) + 1),
      rng_(time_limits.size()),
      time_limits_(std::move(time_limits)),
      steps_left_(time_limits_.size(), 1),
      records_(std::vector{obs_in_place_ ? 0 : env_.obs.bytes,
                           actions_in_place_ ? 0 : env_.action.bytes, env_.info.bytes},
               time_limits_.size()),
      tables_(time_limits_.size() * env_.tables),
      table_owners_(tables_.size()),
      step_nanoseconds_(env_.step_nanoseconds),
      threads_(threads) {
  for (double value : env_.parameters) parameters_.insert(parameters_.end(), stride_, value);
}

Slice NativePool::slice(size_t first, size_t count, const Results& out, Fault& fault) {
  const Columns records = records_.columns();
  return {.count = count,
          .stride = stride_,
          .state = state_.empty() ? nullptr : &state_[first],
          .objects = objects().data() + first * env_.object_bytes,
          .parameters = parameters_.data() + (same_parameters_ ? 0 : first),
          .same_parameters = same_parameters_,
          .rng = &rng_[first],
          .action = nullptr,
          .obs = (obs_in_place_ ? out.obs()[0] : records[kObsRecords]).row(first),
          .reward = out.reward() + first,
          .terminated = out.terminated() + first,
          .fault = &fault,
          .info = env_.info.parts.empty() ? nullptr : records[kInfoRecords].row(first),
          .tables = tables_.data() + first * env_.tables};
}

void NativePool::publish(size_t first, size_t count, const Results& out, const char* doing) const {
  if (!obs_in_place_) env_.obs.scatter(records_.columns()[kObsRecords], out.obs(), first, count);
  if (!env_.info.parts.empty()) {
    env_.info.scatter(records_.columns()[kInfoRecords], out.info(), first, count, 2);
    for (size_t c = 1; c < out.info().size(); c += 2)
      std::memset(out.info()[c].row(first), 1, count);
  }
  for (size_t leaf = 0; env_.accepts && leaf < out.obs().size(); ++leaf) {
    const Column column = out.obs()[leaf];
    if (env_.accepts(leaf, column.row(first), count)) continue;
    while (env_.accepts(leaf, column.row(first), 1)) ++first;
    const RecordLayout::Part& part = env_.obs.parts[leaf];
    throw EnvFault(first,
                   std::string(doing) + " failed: " + part.name +
                       (part.in_column.kind == 'f' ? " has a NaN" : " is outside its space"));
  }
}

void NativePool::seed(int64_t env, const Pcg64& rng) {
  rng_[env] = rng;
  std::ranges::fill(objects().subspan(env * env_.object_bytes, env_.object_bytes), std::byte{});
}

void NativePool::reset(Ids ids, std::span<const double> options) {
  const std::vector<uint32_t> envs(ids.begin(), ids.end());
  Fault fault;
  env_.reset(slice(0, shape().envs, outputs(), fault), envs.data(), envs.size(), options.data());
  raise_any(fault, 0);
  for_each_run(
      ids, [&](size_t, size_t first, size_t count) { publish(first, count, outputs(), "reset"); });
  for (int64_t env : ids) steps_left_[env] = std::max(time_limits_[env], 1);
}

void NativePool::set_parameter(Ids ids, size_t index, std::span<const double> values) {
  for (size_t k = 0; k < ids.size(); ++k) parameters_[index * stride_ + ids[k]] = values[k];
  same_parameters_ = true;
  for (size_t p = 0; p < env_.parameters.size() && same_parameters_; ++p) {
    same_parameters_ = std::ranges::all_of(
        all(), [&](int64_t env) { return parameter(env, p) == parameter(0, p); });
  }
}

void NativePool::set_table(Ids ids, size_t index, const TableView& view,
                           std::shared_ptr<const void> owner) {
  for (int64_t env : ids) {
    tables_[env * env_.tables + index] = view;
    table_owners_[env * env_.tables + index] = owner;
  }
}

void NativePool::draw(size_t env, std::span<uint8_t> picture) {
  Fault fault;
  std::ranges::fill(picture, 0);
  // An env that draws at random must not change what happens next.
  const Pcg64 rng = rng_[env];
  env_.draw(slice(env, 1, outputs(), fault), picture.data());
  rng_[env] = rng;
  raise_any(fault, env);
}

void NativePool::call_step(const Slice& block, size_t first) {
  if (!env_.accepts) return env_.step(block);
  thread_local unsigned blocks = 0;
  const double start = blocks++ % kBlocksPerTiming == 0 ? now() : 0;
  env_.step(block);
  if (start > 0) {
    // Capped, since the thread may have been preempted.
    const double usual = step_nanoseconds(), took = (now() - start) * 1e9 / block.count;
    step_nanoseconds_.store(usual + (std::min(took, 16 * usual) - usual) / 4,
                            std::memory_order_relaxed);
  }
  raise_any(*block.fault, first);
  for (size_t i = 0; i < block.count; ++i) {
    if (!std::isfinite(block.reward[i]))
      throw EnvFault(first + i, "step failed: the reward is not finite");
  }
}

void NativePool::step_block(size_t first, size_t count, Columns actions, const Results& out) {
  Fault fault;
  Slice block = slice(first, count, out, fault);
  const Column action = actions_in_place_ ? actions[0] : records_.columns()[kActionRecords];
  if (!actions_in_place_) env_.action.gather(action, actions, first, count);
  block.action = action.row(first);
  call_step(block, first);
  publish(first, count, out, "step");
  for (size_t c = 0; c < out.seen().size(); ++c) {
    const Column seen = out.seen()[c];
    std::memcpy(out.final_seen()[c].row(first), seen.row(first), count * seen.row_bytes);
  }

  int32_t* __restrict steps_left = &steps_left_[first];
  const int32_t* __restrict limits = &time_limits_[first];
  const auto* __restrict terminated = reinterpret_cast<uint8_t*>(block.terminated);
  auto* __restrict truncated = reinterpret_cast<uint8_t*>(out.truncated() + first);
  auto* __restrict ended = reinterpret_cast<uint8_t*>(out.first() + first);
  for (size_t i = 0; i < count; ++i) {
    truncated[i] = (steps_left[i] -= limits[i] != 0) <= 0;
    ended[i] = truncated[i] | terminated[i];
  }

  uint32_t listed[kBlock];
  const size_t found = list_set(ended, count, listed);
  if (found == 0) return;
  for (size_t k = 0; k < found && !last_pictures_.empty(); ++k)
    draw(first + listed[k], last_picture(first + listed[k]));
  env_.reset(block, listed, found, env_.reset_options.data());
  raise_any(fault, first);
  for (size_t k = 0; k < found; ++k) steps_left[listed[k]] = std::max(limits[listed[k]], 1);
  for (size_t k = 0; k < found && env_.accepts; ++k) publish(first + listed[k], 1, out, "reset");
}

void NativePool::step_range(size_t first, size_t count, Columns actions, const Results& out) {
  for (size_t done = 0; done < count; done += kBlock)
    step_block(first + done, std::min(kBlock, count - done), actions, out);
}

void NativePool::run(Ids ids, Columns actions, const Results& out) {
  const auto step_part = [&](size_t begin, size_t end) {
    if (ids.size() == shape().envs) return step_range(begin, end - begin, actions, out);
    for_each_run(ids.subspan(begin, end - begin), [&](size_t, size_t first, size_t count) {
      step_range(first, count, actions, out);
    });
  };
  const auto worth = static_cast<size_t>(ids.size() * step_nanoseconds() / kNanosecondsPerThread);
  Released released(worth > 0);
  const size_t threads = std::min({worth, threads_.threads(), ids.size()});
  if (threads <= 1) return step_part(0, ids.size());
  // Slow envs differ in what a step costs, so they go in small jobs that any thread may take.
  // Others go in one share for each thread, of whole cache lines of flags.
  const size_t jobs = step_nanoseconds() > kSlowStepNanoseconds ? worth : threads;
  const size_t even = (ids.size() + jobs - 1) / jobs,
               share = even < kCacheLine ? even : round_up(even, kCacheLine);
  threads_.share((ids.size() + share - 1) / share, threads, [&](size_t job) {
    step_part(job * share, std::min((job + 1) * share, ids.size()));
  });
}

}  // namespace rlcore
