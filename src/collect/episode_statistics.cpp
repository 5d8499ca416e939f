#include "collect/episode_statistics.h"

#include <algorithm>
#include <string>

#include "base/host.h"

namespace rlcore {
namespace {

// Far more lives than any game has.
constexpr int64_t kMostUnreported = 1000;

}  // namespace

EpisodeStatistics::EpisodeStatistics(const PoolShape& shape, bool envs_report)
    : running_(shape.envs),
      quotas_(shape.envs),
      counted_(shape.envs),
      unreported_(shape.envs),
      envs_report_(envs_report) {
  finished_.final_info.resize(shape.info.size());
}

void EpisodeStatistics::begin(std::vector<int64_t> quotas, bool heed_reports) {
  quotas_ = std::move(quotas);
  heed_reports_ = heed_reports;
  forget();
  std::ranges::fill(counted_, 0);
}

void EpisodeStatistics::forget() {
  finished_ = {{}, {}, {}, std::vector<std::vector<std::byte>>(finished_.final_info.size())};
}

void EpisodeStatistics::count(int64_t env, ReportedEpisode episode, Columns final_info) {
  if (!wants(env)) return;
  ++counted_[env];
  list(env, episode, final_info);
}

void EpisodeStatistics::list(int64_t env, ReportedEpisode episode, Columns final_info) {
  finished_.envs.push_back(env);
  finished_.returns.push_back(episode.total_reward);
  finished_.lengths.push_back(episode.length);
  for (size_t c = 0; c < final_info.size(); ++c) {
    auto& rows = finished_.final_info[c];
    rows.insert(rows.end(), final_info[c].row(env), final_info[c].row(env + 1));
  }
}

void EpisodeStatistics::count_reported(int64_t env, const Results& results) {
  const ReportedEpisode reported = results.reported()[env];
  // A lost life is a termination. A truncation that nothing reports is an outer wrapper's time
  // limit.
  if (reported.length > 0 || results.truncated()[env]) {
    unreported_[env] = 0;
    return count(env, reported.length > 0 ? reported : running_[env], results.final_info());
  }
  unreported_[env] += results.first()[env];
  if (unreported_[env] > kMostUnreported && quotas_[env] < INT64_MAX) {
    throw UsageError("env " + std::to_string(env) +
                     " keeps ending episodes that its inner wrapper does not report in "
                     "info['episode']; put that wrapper outside the one that ends them");
  }
}

void EpisodeStatistics::record(Ids ids, const Results& results) {
  for (int64_t env : ids) {
    // An episode cut off by a crash says nothing of the policy.
    if (results.restarted()[env]) {
      restart(env);
      continue;
    }
    running_[env].total_reward += results.reward()[env];
    ++running_[env].length;
    const ReportedEpisode reported = results.reported()[env];
    if (reported.length > 0 && !envs_report_) {
      envs_report_ = true;
      // What was counted so far turns out to have been parts of episodes, such as lives.
      forget();
      if (heed_reports_) std::ranges::fill(counted_, 0);
    }
    if (envs_report_ && heed_reports_) {
      count_reported(env, results);
    } else if (envs_report_) {
      if (reported.length > 0 && wants(env)) list(env, reported, results.final_info());
      counted_[env] += results.first()[env];
    } else if (results.first()[env]) {
      count(env, running_[env], results.final_info());
    }
    if (results.first()[env]) restart(env);
  }
}

}  // namespace rlcore
