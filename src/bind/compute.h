// A program with the NumPy arrays that it runs on.
#pragma once

#include <mutex>

#include "bind/bind.h"
#include "compute/program.h"

namespace rlcore {

class ProgramBinding {
 public:
  // The slots are scratch, then the arrays of `fixed`, then the inputs, and then the outputs, each
  // of which is a dtype and a shape. rlcore/compute/cpu/layout.py gives the form of `phases`.
  ProgramBinding(const py::list& phases, size_t scratch_bytes, py::list fixed,
                 const std::vector<size_t>& input_bytes, const py::list& outputs);

  const Program& program() const { return *program_; }
  size_t first_input() const { return 1 + fixed_.size(); }
  // For these inputs and outputs, in that order. A slot whose array is None is left null.
  std::vector<std::byte*> slots(const py::list& arrays) const;
  // Held by whoever is using the program's memory. Lets Python's other threads run while it waits.
  std::unique_lock<std::mutex> claim();

  // New arrays of the outputs. With `repeats`, the last input and the outputs have a further first
  // axis of that length, and the program runs once for each place on it.
  py::list run(const py::list& inputs, std::optional<size_t> repeats);

 private:
  struct Output {
    py::object dtype;
    std::vector<npy_intp> shape;
  };

  py::list fixed_;
  std::vector<std::byte*> slots_;
  std::vector<Output> outputs_;
  std::optional<Program> program_;
  std::mutex in_use_;
};

// The data of an array, which must be contiguous and have exactly this many bytes.
std::byte* checked_data(py::handle array, size_t bytes);

}  // namespace rlcore
