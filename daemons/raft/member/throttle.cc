#include "daemons/raft/member/throttle.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace bulkhead::raft {
namespace {

constexpr Duration kLagTarget = std::chrono::milliseconds(100);
static_assert(kLagTarget < kLagMax);
// The throttle goes off only once it has been idle this long, so nothing is left to rush in.
constexpr Duration kIdleTime = std::chrono::seconds(1);
constexpr Duration kSampleResolution = std::chrono::milliseconds(1);

}  // namespace

void Throttle::Advance() {
  const Leader* const leader = context_.core.leader();
  const bool followers_lag = leader != nullptr && !QuorumKeepsUp(*leader);
  if (followers_lag || (leader != nullptr && applier_.lagging())) {
    on_ = true;
    by_followers_ |= followers_lag;
    last_needed_ = context_.now();
  }
  if (!on_) return;
  if (leader == nullptr || context_.now() - last_needed_ >= kIdleTime) {
    on_ = by_followers_ = false;
    samples_.clear();
    timed_entry_ = {};
    commit_time_ = {};
    return;
  }
  MeasureCommitTime();
  Record(NeededApplied(*leader));
}

bool Throttle::AdmitWhileOn() {
  const Log& log = context_.log;
  const Index began = samples_.front().applied;
  const Index applied = samples_.back().applied;
  if (log.last() <= applied + (applied - began) &&
      log.sizes().Between(applied, log.last()) <=
          log.sizes().Between(began, applied) + LogSizes::kSpanBytes) {
    return true;
  }
  last_needed_ = context_.now();
  return false;
}

// The leader counts as keeping up here, because its own lag is judged apart. So does a follower
// that is stuck: pacing cannot help it, and writes need only its log.
bool Throttle::QuorumKeepsUp(const Leader& leader) const {
  return context_.log.membership().HasQuorum([&](MemberId id) {
    if (id == context_.self()) return true;
    const Progress& progress = leader.followers().at(id);
    return leader.IsAlive(progress) && (!progress.health.lagging || progress.health.slow);
  });
}

Index Throttle::NeededApplied(const Leader& leader) const {
  const Index commit = context_.log.commit();
  // An applier that replays, or does not report, holds nobody up.
  const auto or_commit = [&](Index applied) {
    return applied == Index{0} ? commit : std::min(applied, commit);
  };
  const Index own = or_commit(applier_.applied());
  if (!by_followers_) return own;
  std::vector<Index> voters = {own};
  for (const auto& [id, progress] : leader.followers()) {
    if (context_.log.membership().IsVoter(id) && leader.IsAlive(progress)) {
      voters.push_back(progress.health.slow ? commit : or_commit(progress.health.applied));
    }
  }
  std::sort(voters.begin(), voters.end(), std::greater<>());
  return std::min(own, voters[std::min(context_.log.membership().quorum(), voters.size()) - 1]);
}

void Throttle::MeasureCommitTime() {
  const Log& log = context_.log;
  if (timed_entry_ > log.commit()) return;
  if (timed_entry_ != Index{0}) {
    // It rises at once and falls slowly, so that one quick commit does not lower the pace.
    const Duration took = std::min(context_.now() - timed_since_, context_.config.RequestTimeout());
    commit_time_ = std::max(took, (3 * commit_time_ + took) / 4);
  }
  timed_entry_ = log.last() > log.commit() ? log.last() : Index{0};
  timed_since_ = context_.now();
}

void Throttle::Record(Index applied) {
  const TimePoint now = context_.now();
  // Progress goes back when a slower member becomes needed.
  if (!samples_.empty() && applied < samples_.back().applied) samples_.clear();
  if (samples_.size() > 1 && now - samples_.back().time < kSampleResolution) {
    samples_.back().applied = applied;
  } else if (samples_.empty() || applied > samples_.back().applied) {
    samples_.push_back({now, applied});
  }
  // The span also covers the time to commit an entry and to hear of followers' progress. Otherwise
  // a slow disk or network would leave the appliers idle, and the pace would fall without end.
  Duration span = kLagTarget + commit_time_;
  if (by_followers_) {
    // A commit takes at least a round trip, and so does the followers' report of applying it.
    const Duration round_trip = std::min(commit_time_, context_.config.election_timeout / 2);
    span += round_trip + context_.config.heartbeat_interval;
  }
  while (samples_.size() > 1 && now - samples_[1].time > span) samples_.pop_front();
}

}  // namespace bulkhead::raft
