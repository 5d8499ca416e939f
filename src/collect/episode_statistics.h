#pragma once

#include <vector>

#include "pool/results.h"

namespace rlcore {

// Counts finished episodes against quotas that are fixed in advance, so that short episodes cannot
// crowd out long ones. Once any env is known to report its own episodes, only those count.
class EpisodeStatistics {
 public:
  struct Finished {
    std::vector<int64_t> envs, lengths;
    std::vector<double> returns;
    std::vector<std::vector<std::byte>> final_info;  // one row per episode in each info column
  };

  EpisodeStatistics(const PoolShape& shape, bool envs_report);

  // Forgets the finished episodes, but not the running ones. One quota per env. Without
  // `heed_reports` the quotas count every end, though `finished` still lists what was reported.
  void begin(std::vector<int64_t> quotas, bool heed_reports);
  void restart(int64_t env) { running_[env] = {}; }
  // Each env's episode so far.
  std::span<ReportedEpisode> running() { return running_; }
  void record(Ids ids, const Results& results);

  bool wants(int64_t env) const { return counted_[env] < quotas_[env]; }
  bool envs_report() const { return envs_report_; }
  const Finished& finished() const { return finished_; }

 private:
  void forget();
  void count_reported(int64_t env, const Results& results);
  void count(int64_t env, ReportedEpisode episode, Columns final_info);
  void list(int64_t env, ReportedEpisode episode, Columns final_info);

  std::vector<ReportedEpisode> running_;
  std::vector<int64_t> quotas_, counted_, unreported_;
  Finished finished_;
  bool envs_report_, heed_reports_ = true;
};

}  // namespace rlcore
