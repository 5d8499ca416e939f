#include "collect/rollout_storage.h"

#include <algorithm>
#include <new>

namespace rlcore {

RolloutStorage::RolloutStorage(const PoolShape& shape, Columns recorded, size_t expected_rows)
    : obs_(shape.obs.size()), action_(shape.action.size()), info_(shape.info.size()) {
  for (const auto& group : {{sizeof(int64_t), sizeof(double), 1, 1, 1, 1},
                            shape.obs,
                            shape.action,
                            shape.obs,
                            shape.info,
                            shape.info}) {
    for (size_t bytes : group) columns_.push_back({nullptr, bytes});
  }
  for (const Column& column : recorded) columns_.push_back({nullptr, column.row_bytes});
  memory_.resize(columns_.size());
  reserve(std::max(expected_rows, shape.envs));
}

void RolloutStorage::reserve(size_t rows) {
  for (size_t c = 0; c < columns_.size(); ++c) {
    size_t bytes;
    if (__builtin_mul_overflow(rows, std::max<size_t>(columns_[c].row_bytes, 1), &bytes))
      throw std::bad_alloc();
    auto* grown = static_cast<std::byte*>(std::realloc(memory_[c].get(), bytes));
    if (!grown) throw std::bad_alloc();
    static_cast<void>(memory_[c].release());
    memory_[c].reset(columns_[c].data = grown);
  }
  room_ = rows;
}

size_t RolloutStorage::extend(size_t rows) {
  if (rows_ + rows > room_) reserve(std::max(rows_ + rows, 2 * room_));
  rows_ += rows;
  return rows_ - rows;
}

void RolloutStorage::write(size_t column, size_t row, Ids ids, Columns from) const {
  for (const Column& source : from) {
    const Column to{columns_[column++].row(row), source.row_bytes};
    gather_rows({&to, 1}, {&source, 1}, ids);
  }
}

void RolloutStorage::write_choice(size_t row, Ids ids, const Results& before, Columns actions,
                                  Columns recorded) const {
  std::memcpy(columns_[kEnv].row(row), ids.data(), ids.size_bytes());
  write(kFirst, row, ids, before.all().subspan(Results::kFirst, 1));
  write(kFixed, row, ids, before.obs());
  write(kFixed + obs_, row, ids, actions);
  write(kFixed + 2 * obs_ + action_, row, ids, before.info());
  write(kFixed + 2 * obs_ + action_ + 2 * info_, row, ids, recorded);
}

void RolloutStorage::write_outcome(size_t row, Ids ids, const Results& after) const {
  static_assert(Results::kTerminated == Results::kReward + 1 &&
                Results::kTruncated == Results::kReward + 2);
  write(kReward, row, ids, after.all().subspan(Results::kReward, 3));
  write(kRestarted, row, ids, after.all().subspan(Results::kRestarted, 1));
  write(kFixed + obs_ + action_, row, ids, after.final_obs());
  write(kFixed + 2 * obs_ + action_ + info_, row, ids, after.final_info());
}

}  // namespace rlcore
