// The columns in which a pool reports a step.
#pragma once

#include <vector>

#include "base/table.h"

namespace rlcore {

// An episode as a wrapper inside the env reported it in info["episode"]. Length 0 means none.
struct ReportedEpisode {
  double total_reward;
  int64_t length;
};

// Bytes per env of each array that a pool takes or gives.
struct PoolShape {
  size_t envs;
  std::vector<size_t> obs, info, action;

  std::vector<size_t> result_rows() const;
  bool operator==(const PoolShape&) const = default;
};

// A view of result columns: the fixed ones, then obs and info, then final obs and final info.
class Results {
 public:
  enum { kReward, kTerminated, kTruncated, kFirst, kRestarted, kReported, kFixed };

  Results(Columns columns, const PoolShape& shape)
      : columns_(columns), obs_(shape.obs.size()), seen_(obs_ + shape.info.size()) {}

  Columns all() const { return columns_; }
  double* reward() const { return columns_[kReward].as<double>(); }
  bool* terminated() const { return columns_[kTerminated].as<bool>(); }
  bool* truncated() const { return columns_[kTruncated].as<bool>(); }
  bool* first() const { return columns_[kFirst].as<bool>(); }
  // The env's worker was rebuilt: the action was lost, and the row is not a transition.
  bool* restarted() const { return columns_[kRestarted].as<bool>(); }
  ReportedEpisode* reported() const { return columns_[kReported].as<ReportedEpisode>(); }

  // What to act on next.
  Columns seen() const { return columns_.subspan(kFixed, seen_); }
  Columns obs() const { return seen().first(obs_); }
  Columns info() const { return seen().subspan(obs_); }
  // The true successor, where `first` is set. Elsewhere it equals `seen`, and is only written by
  // `complete`, so that a collector moves each observation once.
  Columns final_seen() const { return columns_.subspan(kFixed + seen_); }
  Columns final_obs() const { return final_seen().first(obs_); }
  Columns final_info() const { return final_seen().subspan(obs_); }

  void complete(Ids ids) const {
    for (int64_t env : ids) {
      if (!first()[env]) copy_row(final_seen(), env, seen(), env);
    }
  }

  void copy_from(const Results& other, Ids ids) const {
    copy_rows(columns_.first(kFixed + seen_), other.columns_, ids);
    for (int64_t env : ids) {
      if (first()[env]) copy_row(final_seen(), env, other.final_seen(), env);
    }
  }

  // Sets the fixed columns of one row.
  void set(size_t env, double value, bool ended, bool cut) const {
    reward()[env] = value;
    terminated()[env] = ended;
    truncated()[env] = cut;
    first()[env] = ended || cut;
    restarted()[env] = false;
    reported()[env] = {};
  }

 private:
  Columns columns_;
  size_t obs_, seen_;
};

inline std::vector<size_t> PoolShape::result_rows() const {
  std::vector<size_t> rows{sizeof(double), 1, 1, 1, 1, sizeof(ReportedEpisode)};
  for (const auto* part : {&obs, &info, &obs, &info}) {
    for (size_t bytes : *part) rows.push_back(bytes);
  }
  return rows;
}

}  // namespace rlcore
