#include <cmath>
#include <numbers>

#include "base/random.h"
#include "bind/bind.h"
#include "python/leaf.h"

namespace rlcore {
namespace {

constexpr int64_t kMostEnvs = 1 << 24;

// In (0, 1), so that a logarithm of it is finite.
double open_unit(uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

double standard_normal(uint64_t bits) {
  return std::sqrt(-2 * std::log(open_unit(bits))) *
         std::cos(2 * std::numbers::pi * unit_interval(mix_bits(bits)));
}

// A stream of draws for each env, which no other env's draws or their order can affect.
class Noise {
 public:
  explicit Noise(uint64_t seed) : seed_(seed) {}

  template <double (*kShape)(uint64_t)>
  py::object draw(py::handle chosen, npy_intp width) {
    static const Leaf kIds("an entry of ids", NPY_INT64, {}, Leaf::Floats::kAny, {0},
                           {kMostEnvs - 1});
    const auto rows = static_cast<int64_t>(py::len(chosen));
    const py::object ids = kIds.checked(chosen, rows);
    py::object drawn = Leaf("noise", NPY_FLOAT64, {width}).allocate(rows);
    auto* out = reinterpret_cast<double*>(data_of(drawn));
    for (int64_t env : std::span(reinterpret_cast<const int64_t*>(data_of(ids)), rows)) {
      if (static_cast<size_t>(env) >= counters_.size()) counters_.resize(env + 1);
      const uint64_t stream = random_bits(seed_, env);
      for (npy_intp k = 0; k < width; ++k) *out++ = kShape(random_bits(stream, counters_[env]++));
    }
    return drawn;
  }

  // The seed, then each env's count of draws.
  py::object state() const {
    std::vector<uint64_t> words{seed_};
    words.insert(words.end(), counters_.begin(), counters_.end());
    return to_array<uint64_t>(words, NPY_UINT64);
  }

  static Noise from_state(const std::vector<uint64_t>& words) {
    Noise noise(words.at(0));
    noise.counters_.assign(words.begin() + 1, words.end());
    return noise;
  }

 private:
  uint64_t seed_;
  std::vector<uint64_t> counters_;
};

}  // namespace

void bind_noise(py::module_& module) {
  py::class_<Noise>(module, "Noise")
      .def(py::init<uint64_t>())
      .def("uniform", &Noise::draw<open_unit>)
      .def("normal", &Noise::draw<standard_normal>)
      .def("state", &Noise::state)
      .def_static("from_state", &Noise::from_state)
      .def(py::pickle(
          [](const Noise& noise) {
            return noise.state().attr("tolist")().cast<std::vector<uint64_t>>();
          },
          &Noise::from_state));
}

}  // namespace rlcore
