// The binary interface between a native env and the pool: a description, and functions over a
// slice of envs. The pool adds threads, the time limit, and the reset within the step that ends an
// episode. Most envs are written against rlcore/env.h, which fills this in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace rlcore {

// Goes up with any change to the layout or the meaning of what this file declares.
inline constexpr uint32_t kInterfaceVersion = 2;

class Pcg64;
// NumPy's own standard normal, which rlcore lends to a library as it loads it.
using NormalSource = double (*)(Pcg64*);
inline NormalSource normal_source = nullptr;

// Gives the draws of numpy.random.default_rng(seed), which is what a Gymnasium env has. Inlining is
// forced so that no copy built for a wider instruction set reaches the linker.
class Pcg64 {
 public:
  // The state and the increment, low word first.
  using Words = std::array<uint64_t, 4>;

  Pcg64() = default;
  explicit Pcg64(const Words& words)
      : state_(__uint128_t{words[1]} << 64 | words[0]),
        increment_(__uint128_t{words[3]} << 64 | words[2]) {}

  [[gnu::always_inline]] uint64_t bits() {
    constexpr __uint128_t kMultiplier = __uint128_t{0x2360ed051fc65da4} << 64 | 0x4385df649fccf645;
    state_ = state_ * kMultiplier + increment_;
    const uint64_t folded = static_cast<uint64_t>(state_ >> 64) ^ static_cast<uint64_t>(state_);
    const unsigned turn = static_cast<unsigned>(state_ >> 122);
    return folded >> turn | folded << (-turn & 63);
  }

  // In [low, high), as Generator.uniform.
  [[gnu::always_inline]] double uniform(double low, double high) {
    return low + (high - low) * (static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53);
  }

  // As Generator.normal.
  [[gnu::always_inline]] double normal(double mean = 0, double deviation = 1) {
    return mean + deviation * normal_source(this);
  }

  // From 0 to count - 1, as int(Generator.uniform(0, count)).
  [[gnu::always_inline]] int below(int count) { return static_cast<int>(uniform(0, count)); }

  Words words() const {
    return {static_cast<uint64_t>(state_), static_cast<uint64_t>(state_ >> 64),
            static_cast<uint64_t>(increment_), static_cast<uint64_t>(increment_ >> 64)};
  }

 private:
  __uint128_t state_ = 0, increment_ = 1;
};

// A span whose layout does not depend on the standard library.
template <class T>
struct List {
  constexpr List() = default;
  template <size_t kCount>
  constexpr List(const T (&array)[kCount]) : items(array), count(kCount) {}
  constexpr List(const T* items, size_t count) : items(items), count(count) {}

  constexpr size_t size() const { return count; }
  constexpr const T& operator[](size_t index) const { return items[index]; }
  constexpr const T* begin() const { return items; }
  constexpr const T* end() const { return items + count; }

  const T* items = nullptr;
  size_t count = 0;
};

// A named number with its default.
struct Setting {
  const char* name;
  double value;
};

// How an env says that it cannot go on, since no exception may cross this interface.
struct Fault {
  int64_t env = -1;  // within the slice
  char message[1024];
};

// A read-only array, in row-major order. Axes that it lacks have a size of 1.
struct TableView {
  const void* data;
  size_t shape[4];
};

// One array in a record. Its type of number is given as NumPy's kind and size: 'f' and 4 is float.
struct Field {
  const char* name;
  size_t offset;
  char kind;
  size_t bytes;
  List<size_t> shape;
  double low, high;
  bool discrete;
};

// Consecutive envs. Variable v of the slice's env i is state[v * stride + i], and its parameter p
// is parameters[p * stride + i]. The other arrays have one row per env.
struct Slice {
  size_t count;
  size_t stride;
  double* state;
  void* objects;  // aligned to 16 bytes, and zeroed whenever the env is seeded
  const double* parameters;
  bool same_parameters;  // every env has the first one's
  Pcg64* rng;
  const void* action;  // int64s if discrete, float32s if not; already checked against the space
  void* obs;
  double* reward;
  bool* terminated;
  Fault* fault;
  void* info;               // a record per env, or null if none of it is wanted
  const TableView* tables;  // each env's in turn
};

struct EnvType {
  const char* id;
  int32_t time_limit;  // or 0 for none
  // An env's state is variables in columns, which suits SIMD, or one plain object, or both.
  size_t state_size = 0, object_bytes = 0;
  bool obs_is_uint8 = false;  // or else float32
  List<size_t> obs_shape;
  List<float> obs_low, obs_high;  // one bound for all the elements, or one for each
  int64_t discrete_actions = 0;   // or 0 for floats within the following
  List<float> action_low = {}, action_high = {};
  List<Setting> parameters = {};  // each env has its own values
  List<Setting> reset_options = {};
  double step_nanoseconds;  // a rough cost per env, which decides when threads pay

  // Advances every env, and writes obs, reward and terminated.
  void (*step)(const Slice& slice);
  // Starts an episode in each env listed, and writes its obs.
  void (*reset)(const Slice& slice, const uint32_t* envs, size_t count, const double* options);

  // A Dict observation, in place of obs_shape and its bounds, is a record of this many bytes.
  List<Field> obs_fields = {};
  size_t obs_bytes = 0;
  // Both step and reset write it.
  List<Field> info_fields = {};
  size_t info_bytes = 0;
  List<int64_t> action_choices = {};  // a MultiDiscrete, in place of discrete_actions
  List<const char*> tables = {};      // the names of arrays of doubles that each env is given
  // Draws the slice's first env on zeros: height by width by red, green and blue.
  void (*draw)(const Slice& slice, uint8_t* picture) = nullptr;
  size_t picture_height = 0, picture_width = 0;
};

}  // namespace rlcore

// What a library exports for rlcore.envs.compile: the version, and a constant EnvType.
#define RLCORE_EXPORT_ENV(...)                                                        \
  extern "C" [[gnu::visibility("default")]] uint32_t rlcore_interface_version() {     \
    return ::rlcore::kInterfaceVersion;                                               \
  }                                                                                   \
  extern "C" [[gnu::visibility("default")]] const ::rlcore::EnvType* rlcore_env_type( \
      ::rlcore::NormalSource normal) {                                                \
    ::rlcore::normal_source = normal;                                                 \
    static constexpr ::rlcore::EnvType kType = __VA_ARGS__;                           \
    return &kType;                                                                    \
  }
