// The part of Leader that decides who need not hear of an entry yet. Waking a member costs far more
// than an entry does, so one that neither waits for it nor helps to commit it gets it with the
// next that it does need. Nothing here bears on safety: it only puts off messages.

#include <algorithm>
#include <utility>

#include "daemons/raft/leader.h"

namespace bulkhead::raft {

void Leader::AddToPace(Duration& pace, Duration took) {
  constexpr int kSamples = 8;
  pace += (std::min(took, kQuorumPatience) - pace) / kSamples;
}

void Leader::TimeOwnSyncs() {
  if (own_flight_.sent && log_.synced() >= own_flight_.last) {
    AddToPace(own_pace_, now_ - *std::exchange(own_flight_.sent, std::nullopt));
  }
  if (!own_flight_.sent && log_.synced() < log_.last())
    own_flight_ = {.last = log_.last(), .sent = now_};
}

// For a member that knows of commits up to `told`, and whose clients wait for `awaited`.
bool Leader::MayLag(Index told, Index awaited, TimePoint due) const {
  return std::max(awaited, prompt_) <= told && now_ < due && transferee_ == 0 && thrift_.Pays(now_);
}

void Leader::AdvanceApplicable() {
  if (!MayLag(applicable_, std::max(own_awaited_, read_grant_.index), applicable_due_)) {
    applicable_ = log_.commit();
    applicable_due_ = TimePoint::max();
  } else if (applicable_ < log_.commit()) {
    applicable_due_ = std::min(applicable_due_, now_ + options_.bystander_lag_max);
  }
}

void Leader::ChooseBystanders() {
  TimeOwnSyncs();
  const bool late = AreHelpersLate();
  bool any = false;
  for (auto& [id, progress] : followers_) {
    const bool in_step =
        !progress.probing && !progress.probe_due && progress.next > progress.commit_sent;
    progress.lags =
        in_step && MayLag(progress.commit_sent, std::max(progress.awaited, progress.grant.index),
                          progress.news_due);
    progress.helps = late;
    any |= progress.lags;
  }
  if (any && !late && log_.commit() < log_.last()) ChooseHelpers();
}

bool Leader::AreHelpersLate() {
  if (entrusted_ == 0 || (log_.commit() < entrusted_ && now_ < trust_ends_)) return false;
  const bool late = log_.commit() < entrusted_;
  late ? thrift_.OnQuorumLate(now_) : thrift_.OnQuorumInTime();
  for (auto& [id, progress] : followers_) {
    // One that never answers would otherwise keep its good name.
    if (late && progress.next > entrusted_ && progress.match < entrusted_) {
      progress.pace = kQuorumPatience;
    }
  }
  entrusted_ = 0;
  trust_ends_ = TimePoint::max();
  return late;
}

// Makes up a quorum for the last entry: first from those that get it anyway, and then the quickest.
void Leader::ChooseHelpers() {
  const auto is_able = [&](Id id, const Progress& progress) {
    return log_.roster().IsVoter(id) && !progress.probing && progress.next > progress.commit_sent &&
           (progress.health & kSlow) == 0 && outbox_.HasRoom(id);
  };
  const auto gets_it = [&](const Progress& progress) {
    return !progress.lags || progress.helps || progress.next > log_.last();
  };
  Duration best_pace = kQuorumPatience;
  for (const auto& [id, progress] : followers_) {
    if (is_able(id, progress)) best_pace = std::min(best_pace, progress.pace);
  }
  size_t asked = own_pace_ <= best_pace + kPaceMargin ? 1 : 0;
  for (const auto& [id, progress] : followers_) {
    const bool quick = progress.pace <= best_pace + kPaceMargin;
    if (gets_it(progress) && quick && is_able(id, progress)) ++asked;
  }
  for (;; ++asked) {
    Progress* best = nullptr;
    for (auto& [id, progress] : followers_) {
      if (gets_it(progress) || !is_able(id, progress)) continue;
      if (best == nullptr || progress.pace < best->pace) best = &progress;
    }
    if (best == nullptr) break;
    if (asked >= log_.roster().quorum()) {
      if (entrusted_ == 0) {
        entrusted_ = log_.last();
        trust_ends_ = now_ + kQuorumPatience;
      }
      return;
    }
    best->helps = true;
  }
  // There is nobody fit to fall back on, so even the unfit are asked at once.
  for (auto& [id, progress] : followers_) progress.helps |= log_.roster().IsVoter(id);
}

bool Leader::AwaitsHelpers() const {
  return entrusted_ > log_.commit() && !log_.roster().HasQuorum([&](Id id) {
    return id == options_.self || followers_.at(id).match > log_.commit();
  });
}

}  // namespace bulkhead::raft
