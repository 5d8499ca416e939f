#pragma once

#include <cstdlib>
#include <memory>
#include <vector>

#include "pool/results.h"

namespace rlcore {

// Transitions in the order in which they finished: what rollouts and episodes are cut from.
class RolloutStorage {
 public:
  // The first columns. The leaves of obs, action, next_obs, info and final info follow, then what
  // the policy recorded.
  enum { kEnv, kReward, kTerminated, kTruncated, kRestarted, kFirst, kFixed };

  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  using Memory = std::unique_ptr<std::byte, Free>;

  RolloutStorage(const PoolShape& shape, Columns recorded, size_t expected_rows);

  size_t rows() const { return rows_; }
  Columns columns() const { return columns_; }
  Columns obs() const { return columns().subspan(kFixed, obs_); }
  Columns action() const { return columns().subspan(kFixed + obs_, action_); }
  Columns next_obs() const { return columns().subspan(kFixed + obs_ + action_, obs_); }
  Columns final_info() const {
    return columns().subspan(kFixed + 2 * obs_ + action_ + info_, info_);
  }

  // Adds unwritten rows, and returns the first. Invalidates the columns.
  size_t extend(size_t rows);
  void clear() { rows_ = 0; }
  // These fill a row per id from `row` on, and may run on several threads for different rows.
  void write_choice(size_t row, Ids ids, const Results& before, Columns actions,
                    Columns recorded) const;
  void write_outcome(size_t row, Ids ids, const Results& after) const;

  // Gives up a column's memory.
  Memory release(size_t column) { return std::move(memory_.at(column)); }

 private:
  void reserve(size_t rows);
  void write(size_t column, size_t row, Ids ids, Columns from) const;

  size_t obs_, action_, info_, rows_ = 0, room_ = 0;
  std::vector<Memory> memory_;
  std::vector<Column> columns_;
};

}  // namespace rlcore
