// Write an env as one plain struct, and end the file with RLCORE_ENV(ThatStruct). Its data members
// are one env's state. It has:
//
//   static constexpr const char* kId
//   static constexpr int32_t kTimeLimit
//   using Obs = float[4], uint8_t[3][8][8], or any such array
//   static constexpr float kObsLow[], kObsHigh[]     one bound in all, or one per element
//   static constexpr int64_t kDiscreteActions        or float kActionLow[] and kActionHigh[]
//   static constexpr Setting kParameters[]           optional
//   static constexpr double kStepNanoseconds         optional; threads start sooner for slow envs
//
//   void reset(Context&)                             on a freshly initialised struct
//   Outcome step(int64_t action, Context&)           or (const float* action, Context&)
//   void observe(Obs&) const                         on an array of zeros
//
// Several threads call these at once, for different envs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <exception>
#include <limits>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "rlcore/interface.h"

namespace rlcore {

inline constexpr float kUnbounded = std::numeric_limits<float>::infinity();

struct Outcome {
  double reward;
  bool terminated;
};

// One env's own random stream and parameters.
class Context {
 public:
  Context(const Slice& slice, size_t env, size_t parameters)
      : rng(slice.rng[env]),
        parameters_(slice.parameters + (slice.same_parameters ? 0 : env)),
        stride_(slice.stride),
        count_(parameters) {}

  // By its position in kParameters.
  double parameter(size_t index) const {
    if (index >= count_) throw std::out_of_range("parameter() was given an index past kParameters");
    return parameters_[index * stride_];
  }

  Pcg64& rng;

 private:
  const double* parameters_;
  size_t stride_, count_;
};

template <class Env>
class Adapter {
  using Obs = typename Env::Obs;
  using Element = std::remove_all_extents_t<Obs>;
  static constexpr size_t kElements = sizeof(Obs) / sizeof(Element);
  static constexpr bool kDiscrete = requires { Env::kDiscreteActions; };

  static_assert(std::is_array_v<Obs> &&
                    (std::is_same_v<Element, float> || std::is_same_v<Element, uint8_t>),
                "Obs must be an array of float or uint8_t");
  static_assert(std::is_trivially_copyable_v<Env> && alignof(Env) <= 16,
                "an env is checkpointed as bytes, so its members must be plain values and arrays");
  static_assert(
      kDiscrete || requires { Env::kActionLow; },
      "an env needs kDiscreteActions, or kActionLow and kActionHigh");
  static_assert(Env::kTimeLimit > 0, "kTimeLimit must be above 0");
  static_assert(std::size(Env::kObsLow) == std::size(Env::kObsHigh) &&
                    (std::size(Env::kObsLow) == 1 || std::size(Env::kObsLow) == kElements),
                "kObsLow and kObsHigh must have one entry, or one for each element of Obs");

  static constexpr size_t kParameterCount = [] {
    if constexpr (requires { Env::kParameters; }) return std::size(Env::kParameters);
    return size_t{0};
  }();
  static constexpr auto kShape = []<size_t... kAxis>(std::index_sequence<kAxis...>) {
    return std::array<size_t, sizeof...(kAxis)>{std::extent_v<Obs, kAxis>...};
  }(std::make_index_sequence<std::rank_v<Obs>>());

 public:
  static constexpr EnvType describe() {
    EnvType type{.id = Env::kId,
                 .time_limit = Env::kTimeLimit,
                 .object_bytes = sizeof(Env),
                 .obs_is_uint8 = std::is_same_v<Element, uint8_t>,
                 .obs_shape = {kShape.data(), kShape.size()},
                 .obs_low = Env::kObsLow,
                 .obs_high = Env::kObsHigh,
                 .step_nanoseconds = 20 + sizeof(Obs) / 16.0,
                 .step = step,
                 .reset = reset};
    if constexpr (kDiscrete) {
      static_assert(Env::kDiscreteActions > 0, "kDiscreteActions must be above 0");
      type.discrete_actions = Env::kDiscreteActions;
    } else {
      static_assert(std::size(Env::kActionLow) == std::size(Env::kActionHigh),
                    "kActionLow and kActionHigh must have an entry for each element of an action");
      type.action_low = Env::kActionLow;
      type.action_high = Env::kActionHigh;
    }
    if constexpr (requires { Env::kParameters; }) type.parameters = Env::kParameters;
    if constexpr (requires { Env::kStepNanoseconds; })
      type.step_nanoseconds = Env::kStepNanoseconds;
    return type;
  }

 private:
  static void step(const Slice& slice) {
    size_t index = 0;
    guarded(slice, index, "step", [&] {
      for (; index < slice.count; ++index) {
        Env& env = static_cast<Env*>(slice.objects)[index];
        Context context(slice, index, kParameterCount);
        const Outcome outcome = env.step(action(slice, index), context);
        if (!std::isfinite(outcome.reward)) throw std::range_error("the reward is not finite");
        slice.reward[index] = outcome.reward;
        slice.terminated[index] = outcome.terminated;
        observe(env, slice, index);
      }
    });
  }

  static void reset(const Slice& slice, const uint32_t* envs, size_t count, const double*) {
    size_t index = 0;
    guarded(slice, index, "reset", [&] {
      for (size_t listed = 0; listed < count; ++listed) {
        index = envs[listed];
        Env& env = *new (static_cast<Env*>(slice.objects) + index) Env{};
        Context context(slice, index, kParameterCount);
        env.reset(context);
        observe(env, slice, index);
      }
    });
  }

  static auto action(const Slice& slice, size_t index) {
    if constexpr (kDiscrete) {
      return static_cast<const int64_t*>(slice.action)[index];
    } else {
      return static_cast<const float*>(slice.action) + index * std::size(Env::kActionLow);
    }
  }

  static void observe(const Env& env, const Slice& slice, size_t index) {
    Obs& obs = static_cast<Obs*>(slice.obs)[index];
    std::memset(&obs, 0, sizeof(Obs));
    env.observe(obs);
    if constexpr (std::is_same_v<Element, float>) {
      const float* values = static_cast<const float*>(slice.obs) + index * kElements;
      if (std::any_of(values, values + kElements, [](float x) { return std::isnan(x); }))
        throw std::range_error("the observation has a NaN");
    }
  }

  template <class Work>
  static void guarded(const Slice& slice, const size_t& index, const char* doing, Work work) {
    const auto report = [&](const char* what) {
      slice.fault->env = static_cast<int64_t>(index);
      std::snprintf(slice.fault->message, sizeof(Fault::message), "%s failed: %s", doing, what);
    };
    try {
      work();
    } catch (const std::exception& error) {
      report(error.what());
    } catch (...) {
      report("it threw something other than a std::exception");
    }
  }
};

}  // namespace rlcore

#define RLCORE_ENV(...) RLCORE_EXPORT_ENV(::rlcore::Adapter<__VA_ARGS__>::describe())
