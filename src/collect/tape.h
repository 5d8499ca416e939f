#pragma once

#include <vector>

#include "pool/results.h"

namespace rlcore {

// Transitions in the order in which they finished: what rollouts and episodes are cut from.
class Tape {
 public:
  // The first columns; obs, action and next_obs leaves follow.
  enum { kEnv, kReward, kTerminated, kTruncated, kRestarted, kFirst, kFixed };

  explicit Tape(size_t expected_rows) : expected_rows_(expected_rows) {}

  // `before` is what the actions were chosen from, and `after` what came of them.
  void append(Ids ids, const Results& before, Columns actions, const Results& after) {
    size_t column = 0;
    const auto put = [&](Columns group) {
      for (const Column& from : group) {
        auto& to = grow(column++, from.row_bytes);
        for_each_run(ids, [&](size_t, size_t env, size_t count) {
          to.insert(to.end(), from.row(env), from.row(env + count));
        });
      }
    };
    auto& envs = grow(column++, sizeof(int64_t));
    const auto id_bytes = std::as_bytes(ids);
    envs.insert(envs.end(), id_bytes.begin(), id_bytes.end());
    for (size_t fixed :
         {Results::kReward, Results::kTerminated, Results::kTruncated, Results::kRestarted}) {
      put(after.all().subspan(fixed, 1));
    }
    put(before.all().subspan(Results::kFirst, 1));
    put(before.obs());
    put(actions);
    put(after.final_obs());
    rows_ += ids.size();
  }

  size_t rows() const { return rows_; }
  std::vector<std::vector<std::byte>>& columns() { return columns_; }

 private:
  std::vector<std::byte>& grow(size_t column, size_t row_bytes) {
    if (column == columns_.size()) columns_.emplace_back().reserve(expected_rows_ * row_bytes + 1);
    return columns_[column];
  }

  size_t expected_rows_, rows_ = 0;
  std::vector<std::vector<std::byte>> columns_;
};

}  // namespace rlcore
