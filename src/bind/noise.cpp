#include "base/noise.h"

#include "bind/bind.h"
#include "python/leaf.h"

namespace rlcore {
namespace {

constexpr int64_t kMostEnvs = 1 << 24;

// `width` items of type T for each id, which fill(env, row) writes.
template <class T, class Fill>
py::object rows_for(Noise& noise, py::handle chosen, npy_intp width, Fill fill) {
  static const Leaf kIds("an entry of ids", NPY_INT64, {}, Leaf::Floats::kAny, {0},
                         {kMostEnvs - 1});
  const auto rows = static_cast<int64_t>(py::len(chosen));
  const py::object ids = kIds.checked(chosen, rows);
  py::object drawn =
      Leaf("noise", sizeof(T) == 4 ? NPY_FLOAT32 : NPY_FLOAT64, {width}).allocate(rows);
  auto* out = reinterpret_cast<T*>(data_of(drawn));
  for (int64_t env : std::span(reinterpret_cast<const int64_t*>(data_of(ids)), rows)) {
    noise.make_room(env + 1);
    fill(env, std::span(out, width));
    out += width;
  }
  return drawn;
}

template <double (Noise::*kDraw)(size_t)>
py::object draw(Noise& noise, py::handle ids, npy_intp width) {
  return rows_for<double>(noise, ids, width, [&](int64_t env, std::span<double> row) {
    for (double& each : row) each = (noise.*kDraw)(env);
  });
}

py::object draw_both(Noise& noise, py::handle ids, size_t uniforms, size_t normals) {
  return rows_for<float>(
      noise, ids, static_cast<npy_intp>(uniforms + normals),
      [&](int64_t env, std::span<float> row) { noise.draw(env, uniforms, row); });
}

// The seed, then each env's count of draws.
std::vector<uint64_t> to_words(const Noise& noise) {
  std::vector<uint64_t> words{noise.seed};
  words.insert(words.end(), noise.counters.begin(), noise.counters.end());
  return words;
}

void restore(Noise& noise, const std::vector<uint64_t>& words) {
  noise.seed = words.at(0);
  noise.counters.assign(words.begin() + 1, words.end());
}

void hold(Noise& noise, const std::vector<uint8_t>& columns, uint32_t shortest, uint32_t longest) {
  if (shortest < 1 || shortest > longest)
    throw py::value_error("a hold's lengths are out of order");
  noise.hold = {columns, shortest, longest};
}

using Pickled = std::tuple<std::vector<uint64_t>, std::vector<uint8_t>, uint32_t, uint32_t>;

Pickled to_pickle(const Noise& noise) {
  return {to_words(noise), noise.hold.columns, noise.hold.shortest, noise.hold.longest};
}

Noise from_pickle(const Pickled& pickled) {
  const auto& [words, columns, shortest, longest] = pickled;
  Noise noise{};
  restore(noise, words);
  hold(noise, columns, shortest, longest);
  return noise;
}

}  // namespace

void bind_noise(py::module_& module) {
  py::class_<Noise>(module, "Noise")
      .def(py::init([](uint64_t seed) { return Noise{seed, {}, {}}; }))
      .def("uniform", draw<&Noise::uniform>)
      .def("normal", draw<&Noise::normal>)
      .def("draw", draw_both)
      .def("hold", hold)
      .def("state",
           [](const Noise& noise) { return to_array<uint64_t>(to_words(noise), NPY_UINT64); })
      .def("restore", restore)
      .def(py::pickle(&to_pickle, &from_pickle));
}

}  // namespace rlcore
