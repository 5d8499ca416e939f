// Write an env as one plain struct, and end the file with RLCORE_ENV(ThatStruct). Its data members
// are one env's state. It has:
//
//   static constexpr const char* kId
//   static constexpr int32_t kTimeLimit
//   using Obs = float[4], uint8_t[3][8][8], or any such array
//   static constexpr float kObsLow[], kObsHigh[]     one bound in all, or one per element
//     or else struct Obs, and static constexpr Field kObs[]
//   static constexpr int64_t kDiscreteActions        or an array of those
//     or else float kActionLow[] and kActionHigh[]
//
//   void reset(Context&)                             on a freshly initialised struct
//   Outcome step(int64_t action, Context&)           or const int64_t*, or const float*
//   void observe(Obs&) const                         on zeros
//
// It may have:
//
//   static constexpr Setting kParameters[]
//   static constexpr const char* kTables[]
//   static constexpr double kStepNanoseconds
//   struct Info, static constexpr Field kInfo[], and void inform(Info&) const
//   using Picture = uint8_t[height][width][3], and void draw(Picture&) const
//
// observe, inform and draw may take a const Context& as well. Several threads call all these at
// once, for different envs.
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

#include "rlcore/context.h"
#include "rlcore/fields.h"

namespace rlcore {

inline constexpr float kUnbounded = std::numeric_limits<float>::infinity();

struct Outcome {
  double reward;
  bool terminated;
};

template <class Env>
class Adapter {
  using Obs = typename Env::Obs;
  static constexpr bool kDiscrete = requires { Env::kDiscreteActions; };
  static constexpr bool kMultiDiscrete = requires { std::size(Env::kDiscreteActions); };
  static constexpr bool kInforms = requires { typename Env::Info; };

  static_assert(std::is_trivially_copyable_v<Env> && alignof(Env) <= 16,
                "an env is checkpointed as bytes, so its members must be plain values and arrays");
  static_assert(
      kDiscrete || requires { Env::kActionLow; },
      "an env needs kDiscreteActions, or kActionLow and kActionHigh");
  static_assert(Env::kTimeLimit > 0, "kTimeLimit must be above 0");

  static constexpr size_t kParameterCount = [] {
    if constexpr (requires { Env::kParameters; }) return std::size(Env::kParameters);
    return size_t{0};
  }();
  static constexpr size_t kTableCount = [] {
    if constexpr (requires { Env::kTables; }) return std::size(Env::kTables);
    return size_t{0};
  }();

 public:
  static constexpr EnvType describe() {
    EnvType type{.id = Env::kId,
                 .time_limit = Env::kTimeLimit,
                 .object_bytes = sizeof(Env),
                 .obs_shape = {},
                 .obs_low = {},
                 .obs_high = {},
                 .step_nanoseconds = 20 + sizeof(Obs) / 16.0,
                 .step = step,
                 .reset = reset};
    describe_obs(type);
    describe_actions(type);
    if constexpr (requires { Env::kParameters; }) type.parameters = Env::kParameters;
    if constexpr (requires { Env::kTables; }) type.tables = {Env::kTables, kTableCount};
    if constexpr (requires { Env::kStepNanoseconds; })
      type.step_nanoseconds = Env::kStepNanoseconds;
    if constexpr (kInforms) {
      type.info_fields = Env::kInfo;
      type.info_bytes = sizeof(typename Env::Info);
    }
    if constexpr (requires { typename Env::Picture; }) {
      using Picture = typename Env::Picture;
      static_assert(
          std::rank_v<Picture> == 3 &&
              std::is_same_v<std::remove_extent_t<std::remove_extent_t<Picture>>, uint8_t[3]>,
          "Picture must be uint8_t[height][width][3]");
      type.draw = draw;
      type.picture_height = std::extent_v<Picture, 0>;
      type.picture_width = std::extent_v<Picture, 1>;
    }
    return type;
  }

 private:
  static constexpr void describe_obs(EnvType& type) {
    if constexpr (std::is_array_v<Obs>) {
      using Element = std::remove_all_extents_t<Obs>;
      static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, uint8_t>,
                    "Obs must be a struct, or an array of float or uint8_t");
      static_assert(std::size(Env::kObsLow) == std::size(Env::kObsHigh) &&
                        (std::size(Env::kObsLow) == 1 ||
                         std::size(Env::kObsLow) == sizeof(Obs) / sizeof(Element)),
                    "kObsLow and kObsHigh must have one entry, or one for each element of Obs");
      type.obs_is_uint8 = std::is_same_v<Element, uint8_t>;
      type.obs_shape = shape_of<Obs>();
      type.obs_low = Env::kObsLow;
      type.obs_high = Env::kObsHigh;
    } else {
      type.obs_fields = Env::kObs;
      type.obs_bytes = sizeof(Obs);
    }
  }

  static constexpr void describe_actions(EnvType& type) {
    if constexpr (kMultiDiscrete) {
      static_assert(std::ranges::min(Env::kDiscreteActions) > 0,
                    "kDiscreteActions must be above 0");
      type.action_choices = Env::kDiscreteActions;
    } else if constexpr (kDiscrete) {
      static_assert(Env::kDiscreteActions > 0, "kDiscreteActions must be above 0");
      type.discrete_actions = Env::kDiscreteActions;
    } else {
      static_assert(std::size(Env::kActionLow) == std::size(Env::kActionHigh),
                    "kActionLow and kActionHigh must have an entry for each element of an action");
      type.action_low = Env::kActionLow;
      type.action_high = Env::kActionHigh;
    }
  }

  static Context context_of(const Slice& slice, size_t index) {
    return {slice, index, kParameterCount, kTableCount};
  }

  static void step(const Slice& slice) {
    size_t index = 0;
    guarded(slice, index, "step", [&] {
      for (; index < slice.count; ++index) {
        Env& env = static_cast<Env*>(slice.objects)[index];
        Context context = context_of(slice, index);
        const Outcome outcome = env.step(action(slice, index), context);
        slice.reward[index] = outcome.reward;
        slice.terminated[index] = outcome.terminated;
        show(env, context, slice, index);
      }
    });
  }

  static void reset(const Slice& slice, const uint32_t* envs, size_t count, const double*) {
    size_t index = 0;
    guarded(slice, index, "reset", [&] {
      for (size_t listed = 0; listed < count; ++listed) {
        index = envs[listed];
        Env& env = *new (static_cast<Env*>(slice.objects) + index) Env{};
        Context context = context_of(slice, index);
        env.reset(context);
        show(env, context, slice, index);
      }
    });
  }

  static void draw(const Slice& slice, uint8_t* pixels) {
    guarded(slice, 0, "draw", [&] {
      const Env& env = *static_cast<Env*>(slice.objects);
      auto& picture = *reinterpret_cast<typename Env::Picture*>(pixels);
      if constexpr (requires { env.draw(picture); }) {
        env.draw(picture);
      } else {
        env.draw(picture, context_of(slice, 0));
      }
    });
  }

  static auto action(const Slice& slice, size_t index) {
    if constexpr (kMultiDiscrete) {
      return static_cast<const int64_t*>(slice.action) + index * std::size(Env::kDiscreteActions);
    } else if constexpr (kDiscrete) {
      return static_cast<const int64_t*>(slice.action)[index];
    } else {
      return static_cast<const float*>(slice.action) + index * std::size(Env::kActionLow);
    }
  }

  template <class Record>
  static Record& cleared(void* records, size_t index) {
    void* record = static_cast<Record*>(records) + index;
    return *static_cast<Record*>(std::memset(record, 0, sizeof(Record)));
  }

  static void show(const Env& env, const Context& context, const Slice& slice, size_t index) {
    Obs& obs = cleared<Obs>(slice.obs, index);
    if constexpr (requires { env.observe(obs); }) {
      env.observe(obs);
    } else {
      env.observe(obs, context);
    }
    if constexpr (kInforms) {
      if (!slice.info) return;
      auto& info = cleared<typename Env::Info>(slice.info, index);
      if constexpr (requires { env.inform(info); }) {
        env.inform(info);
      } else {
        env.inform(info, context);
      }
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
