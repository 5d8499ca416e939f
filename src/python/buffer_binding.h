#pragma once

#include <map>

#include "python/step_format.h"
#include "replay/buffer.h"

namespace rlcore {

// Checks what goes into a Buffer, and allocates what comes out.
class BufferBinding {
 public:
  // `fields` is a flat dict, and `state` a nest; `initial_state` is one value of it.
  BufferBinding(Buffer& buffer, Layout obs, Layout next_obs, Layout action, Layout fields,
                Layout state, py::handle initial_state);

  Buffer& buffer() const { return buffer_; }

  // `steps` is obs, action, reward, terminated, truncated and next_obs, with a row for each id.
  // Each field comes from `rows` if it is there, and else from `constants`. The rest may be None.
  // Rows marked in `cut` truncate their stream first, and those in `lost` do nothing else.
  // `after` is the observations of one pool step, within which obs and next_obs cannot both lie.
  void add(const py::tuple& steps, const py::dict& rows, const py::dict& constants,
           py::handle state, py::handle priorities, py::handle ids, py::handle cut, py::handle lost,
           py::handle after);
  void add_episodes(const py::tuple& steps, const py::dict& rows, const py::dict& constants,
                    py::handle state, py::handle priorities, size_t count);

  // The columns of every field and then of the state, taken as `add` takes them.
  HeldColumns extras(const py::dict& rows, const py::dict& constants, py::handle state,
                     size_t count) const;

  // `out` is None, or the arrays of an earlier sample in order, to be written over.
  // With a `share` above 0 the arrays include "futures", a dict of what Futures holds.
  py::dict sample(size_t count, size_t recent, double beta, py::handle out, double share);
  // The arrays, and how many of their rows were filled.
  std::pair<py::dict, size_t> read(py::handle keys, double share, uint64_t seed);
  // None if the chain has been overwritten.
  py::object read_chain(Serial start, size_t steps);
  // `steps` are some of Buffer::steps.
  py::dict read_steps(py::handle steps);
  std::pair<py::dict, size_t> read_newest(size_t count);
  void update_priorities(py::handle keys, py::handle priorities);

 private:
  struct CheckedRows;
  class Output;

  CheckedRows check(const py::tuple& steps, const py::dict& rows, const py::dict& constants,
                    py::handle state, py::handle priorities, size_t count) const;
  SampleRows allocate(Output& output) const;
  SampleRows allocate_steps(Output& output, bool with_obs) const;
  // Calls fill(Futures*), with null if `share` is 0, and adds what it read to `arrays`.
  template <class Fill>
  void with_futures(py::dict& arrays, size_t count, double share, uint64_t seed, Fill fill) const;

  Buffer& buffer_;
  Layout obs_, next_obs_, action_, fields_, state_;
  Table initial_state_;
  std::vector<int64_t> all_;
  mutable std::map<const char*, py::object> names_;
};

}  // namespace rlcore
