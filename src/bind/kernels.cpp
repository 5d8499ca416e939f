// Nets, their passes, and the kernels that stand behind single modules and ops.
#include <mutex>

#include "base/host.h"
#include "bind/bind.h"
#include "kernels/optimizer.h"
#include "kernels/parallel.h"
#include "kernels/pass.h"
#include "kernels/returns.h"
#include "kernels/scaler.h"
#include "python/tensors.h"

namespace rlcore {
namespace {

// Less is over sooner than the interpreter can be handed back and forth.
constexpr size_t kWorkWorthReleasing = 1'000'000;

// `arrays` is each layer's weight and bias.
Holding<Net> make_net(const py::tuple& arrays, bool tanh) {
  Net net{{}, tanh ? Activation::kTanh : Activation::kRelu};
  for (size_t at = 0; at + 1 < arrays.size(); at += 2) {
    const std::span<float> weight = floats(arrays[at]), bias = floats(arrays[at + 1]);
    const size_t inputs = bias.empty() ? 0 : weight.size() / bias.size();
    if (inputs == 0 || inputs * bias.size() != weight.size() ||
        (at > 0 && inputs != net.outputs())) {
      throw py::value_error("the layers' shapes do not follow on from one another");
    }
    net.layers.push_back({weight.data(), bias.data(), inputs, bias.size()});
  }
  if (net.layers.empty()) throw py::value_error("a net needs a layer");
  return {std::move(net), arrays};
}

// Passes are reused, because fresh memory of their size would be page faults each time.
class PassLoan {
 public:
  PassLoan() {
    if (spare().empty()) return;
    pass_ = std::move(spare().back());
    spare().pop_back();
  }
  PassLoan(const PassLoan&) = delete;
  ~PassLoan() {
    if (pass_ && spare().size() < kMostSpare && pass_->rows() <= kMostSpareRows)
      spare().push_back(std::move(pass_));
  }

  py::object forward(const std::vector<const Holding<Net>*>& members, py::handle input, bool keep) {
    std::vector<Net> nets;
    for (const auto* member : members) {
      if (!member || (!nets.empty() && !member->value.same_shape(nets[0])))
        throw py::value_error("expected nets of one shape");
      nets.push_back(member->value);
    }
    const size_t rows = py::len(input);
    if (nets.empty() || rows == 0) throw py::value_error("expected at least one net and one row");
    const float* from = floats(input, rows * nets[0].inputs()).data();
    py::object output =
        Leaf("", NPY_FLOAT32, {static_cast<npy_intp>(nets[0].outputs())})
            .allocate_grid(static_cast<int64_t>(nets.size()), static_cast<int64_t>(rows));
    float* to = floats(output).data();
    if (!pass_) pass_ = std::make_unique<Pass>();
    Released released(rows * nets[0].parameters() > kWorkWorthReleasing);
    pass_->forward(nets, from, rows, to, keep);
    return output;
  }

  py::tuple backward(py::handle slope, bool to_input, bool to_parameters) {
    const size_t rows = pass_->rows(), nets = pass_->nets();
    const Net& net = pass_->shape();
    const float* from = floats(slope, nets * rows * net.outputs()).data();
    const auto make = [](bool wanted, size_t height, size_t width) {
      return wanted ? Leaf("", NPY_FLOAT32)
                          .allocate_grid(static_cast<int64_t>(height), static_cast<int64_t>(width))
                    : py::none();
    };
    const py::object input = make(to_input, rows, net.inputs()),
                     gradients = make(to_parameters, nets, net.parameters());
    float *input_slope = to_input ? floats(input).data() : nullptr,
          *flat = to_parameters ? floats(gradients).data() : nullptr;
    {
      Released released;
      const std::lock_guard lock(in_backward_);
      pass_->backward(from, input_slope, flat);
    }
    return py::make_tuple(input, gradients);
  }

 private:
  static constexpr size_t kMostSpare = 4, kMostSpareRows = 1 << 14;

  // Guarded by the interpreter's lock.
  static std::vector<std::unique_ptr<Pass>>& spare() {
    static auto& passes = *new std::vector<std::unique_ptr<Pass>>;
    return passes;
  }

  std::unique_ptr<Pass> pass_;
  std::mutex in_backward_;
};

// `arrays` is the count, mean, variance, shift and scale, or empty for no normalisation.
Holding<Scaler> make_scaler(size_t width, const py::tuple& arrays, float pixel_scale) {
  if (arrays.empty()) return {{.width = width, .pixel_scale = pixel_scale}, arrays};
  const auto doubles = [&](size_t index, size_t size) {
    return view<double>(arrays[index], NPY_FLOAT64, size).data();
  };
  return {{width, doubles(0, 1), doubles(1, width), doubles(2, width),
           floats(arrays[3], width).data(), floats(arrays[4], width).data()},
          arrays};
}

void update_scaler(const Holding<Scaler>& scaler, py::handle batch) {
  const size_t rows = py::len(batch), size = rows * scaler.value.width;
  if (PyArray_Check(batch.ptr()) && PyArray_TYPE(as_array(batch)) == NPY_FLOAT64) {
    scaler.value.update(view<double>(batch, NPY_FLOAT64, size).data(), rows);
  } else {
    scaler.value.update(floats(batch, size).data(), rows);
  }
}

void prepare_rows(const Holding<Scaler>& held, py::handle batch, py::handle prepared) {
  const Scaler& scaler = held.value;
  const size_t size = py::len(batch) * scaler.width;
  const float* from = floats(batch, size).data();
  float* to = floats(prepared, size).data();
  for (size_t at = 0; at < size; at += scaler.width) scaler.prepare(from + at, to + at);
}

// `state` is the first and second moments, the learning rate and the step count.
Holding<Optimizer> make_optimizer(const py::tuple& parameters, const py::tuple& state,
                                  double max_norm, double epsilon) {
  std::vector<std::span<float>> spans;
  size_t count = 0;
  for (py::handle parameter : parameters) count += spans.emplace_back(floats(parameter)).size();
  return {Optimizer({std::move(spans), floats(state[0], count).data(),
                     floats(state[1], count).data(), floats(state[2], 1).data(),
                     view<double>(state[3], NPY_FLOAT64, 1).data(), max_norm, epsilon}),
          py::make_tuple(parameters, state)};
}

void step_optimizer(Holding<Optimizer>& held, const py::list& gradients) {
  Optimizer& optimizer = held.value;
  if (gradients.size() != optimizer.parameters().size())
    throw py::value_error("expected a gradient per parameter");
  for (size_t index = 0; index < gradients.size(); ++index) {
    const std::span<float> parameter = optimizer.parameters()[index];
    std::ranges::copy(floats(gradients[index], parameter.size()), optimizer.gradient_of(parameter));
  }
  optimizer.step();
}

py::object advantages(py::handle reward, py::handle value, py::handle next_value,
                      py::handle terminated, py::handle truncated, float gamma, float decay) {
  const size_t steps = py::len(reward), size = floats(reward).size(),
               width = steps ? size / steps : 0;
  const Leaf numbers("", NPY_FLOAT32, {static_cast<npy_intp>(width)}),
      flags("a flag", NPY_BOOL, {static_cast<npy_intp>(width)});
  HeldColumns held;
  py::object advantage = numbers.allocate(static_cast<int64_t>(steps));
  gae(steps, width, floats(reward).data(), floats(value, size).data(),
      floats(next_value, size).data(), rows_of<bool>(flags, terminated, steps, held),
      rows_of<bool>(flags, truncated, steps, held), gamma, decay, floats(advantage).data());
  return advantage;
}

}  // namespace

void bind_kernels(py::module_& module) {
  module.def("set_kernel_threads", set_kernel_threads);
  module.def("kernel_threads", kernel_threads);
  module.def("burn", [](size_t operations) { return vector_ops().burn(operations); });
  module.def("gae", advantages);
  py::class_<Holding<Net>>(module, "Net").def(py::init(&make_net));
  py::class_<Holding<Scaler>>(module, "Scaler")
      .def(py::init(&make_scaler), "width"_a, "statistics"_a, "pixel_scale"_a = 1.0f)
      .def("prepare", prepare_rows)
      .def("update", update_scaler);
  py::class_<Holding<Optimizer>>(module, "Optimizer")
      .def(py::init(&make_optimizer))
      .def("step", step_optimizer);
  py::class_<PassLoan>(module, "Pass").def("backward", &PassLoan::backward);
  module.def("forward", [](const std::vector<const Holding<Net>*>& nets, py::handle input) {
    return PassLoan().forward(nets, input, false);
  });
  module.def("forward_and_keep",
             [](const std::vector<const Holding<Net>*>& nets, py::handle input) {
               auto pass = std::make_unique<PassLoan>();
               py::object output = pass->forward(nets, input, true);
               return py::make_tuple(output, std::move(pass));
             });
}

}  // namespace rlcore
