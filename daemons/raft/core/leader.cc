#include "daemons/raft/core/leader.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "daemons/raft/member/meter.h"
#include "shared/base/check.h"

namespace bulkhead::raft {

Leader::Leader(const Options& options, const TimePoint& now, Log& log, Outbox& outbox)
    : options_(options),
      now_(now),
      log_(log),
      outbox_(outbox),
      first_index_(log.last() + 1),
      heartbeat_due_(now) {
  FollowMembership();
  log_.Append({.term = log_.term()});
}

void Leader::FollowMembership() {
  membership_index_ = log_.membership_index();
  const Membership& membership = log_.membership();
  std::erase_if(followers_,
                [&](const auto& each) { return membership.Find(each.first) == nullptr; });
  for (const logpb::Member& member : membership.proto().members()) {
    if (member.id() == options_.self) continue;
    followers_.try_emplace(member.id(), Progress{.next = log_.last() + 1,
                                                 .probe_due = log_.last() >= first_index_,
                                                 .heard = now_,
                                                 .advanced = now_});
  }
  if (!membership.IsVoter(transferee_)) transferee_ = 0;
}

// ---- Replies ----

void Leader::OnAppendReply(Id from, const Message& message) {
  const auto found = followers_.find(from);
  if (found == followers_.end()) return;
  Progress& progress = found->second;
  progress.heard = now_;
  if (!message.Has(kRejected)) {
    progress.watched = !message.Has(kUnwatched);
    return Acknowledge(progress, message);
  }

  const bool stale = message.index <= progress.match || message.index >= progress.next ||
                     (progress.probing && message.index != progress.next - 1);
  if (stale) return;
  const Index agreed =
      log_.LastPossibleMatch(std::min(message.hint, message.index - 1), message.log_term);
  progress.next = std::max(agreed, progress.match) + 1;
  progress.probing = progress.probe_due = true;
  progress.flights.clear();
  progress.flight_bytes = 0;
}

void Leader::OnHeartbeatReply(Id from, const Message& message) {
  const auto found = followers_.find(from);
  if (found == followers_.end()) return;
  Progress& progress = found->second;
  progress.heard = now_;
  progress.health = message.flags;
  if (from == transferee_ && message.Has(kDeclinesToLead)) transferee_ = 0;
  Acknowledge(progress, message);
  if (message.id > progress.round_answered && message.id <= round_) {
    progress.round_answered = message.id;
    if (round_open_ && message.id == round_) {
      progress.round_helped = round_;
      FinishRoundIfAnswered();
    }
  }
}

void Leader::Acknowledge(Progress& progress, const Message& message) {
  if (message.hint > log_.last() || message.index > message.hint) return;
  if (message.hint + 1 >= progress.next) {
    progress.next = message.hint + 1;
    progress.probing = progress.probe_due = false;
  }
  if (message.index <= progress.match) return;
  progress.match = message.index;
  progress.advanced = now_;
  while (!progress.flights.empty() && progress.flights.front().last <= progress.match) {
    progress.flight_bytes -= progress.flights.front().bytes;
    progress.flights.pop_front();
  }
}

void Leader::OnLinkUp(Id peer) {
  const auto found = followers_.find(peer);
  if (found == followers_.end()) return;
  Progress& progress = found->second;
  if (progress.match + 1 < progress.next) progress.probe_due = true;
  SendHeartbeat(peer, progress);
}

void Leader::ForgetPeer(Id peer) {
  const auto found = followers_.find(peer);
  if (found != followers_.end()) found->second = {.next = log_.last() + 1, .probing = true};
}

// ---- Deciding ----

bool Leader::Advance() {
  AdvanceCommit();
  while (membership_index_ != log_.membership_index()) {
    FollowMembership();
    if (!log_.membership().IsVoter(options_.self)) return false;
    FinishRoundIfAnswered();
    AdvanceCommit();  // Last, since it may change the membership again.
  }
  if (transferee_ != 0 && now_ >= transfer_ends_) transferee_ = 0;
  return now_ < heartbeat_due_ || HasLiveQuorum();
}

void Leader::AdvanceCommit() {
  if (log_.commit() == log_.last() || membership_index_ != log_.membership_index()) return;
  matches_.clear();
  for (const Id id : log_.membership().voters()) {
    matches_.push_back(id == options_.self ? log_.synced() : followers_.at(id).match);
  }
  std::sort(matches_.begin(), matches_.end(), std::greater<>());
  // Copies of an earlier term's entry prove nothing (Raft thesis, 3.6.2).
  const Index held = matches_[log_.membership().quorum() - 1];
  if (held >= first_index_) log_.CommitTo(held);
}

bool Leader::IsAlive(const Progress& progress) const {
  return now_ - progress.heard < options_.election_timeout;
}

bool Leader::HasLiveQuorum() const {
  return log_.membership().HasQuorum(
      [&](Id id) { return id == options_.self || IsAlive(followers_.at(id)); });
}

void Leader::Propose(EntryKind kind, std::string_view payload, Id origin) {
  CHECK(transferee_ == 0 && (kind == EntryKind::kNormal || CanChangeMembership()));
  log_.Append({log_.term(), kind, payload});
  if (const auto found = followers_.find(origin); found != followers_.end()) {
    found->second.awaited = log_.last();
  }
}

bool Leader::CanChangeMembership() const {
  return CommittedInTerm() && !log_.has_uncommitted_membership() && transferee_ == 0;
}

void Leader::TransferTo(Id target) {
  CHECK(target != options_.self && log_.membership().IsVoter(target));
  if (target == transferee_) return;
  transferee_ = target;
  transferee_told_ = false;
  transfer_ends_ = now_ + options_.election_timeout;
}

// ---- Sending ----

void Leader::Send() {
  if (round_wanted_ && !round_open_ && CommittedInTerm()) BeginRound();
  if (now_ >= round_widens_) AskEveryone();
  if (now_ >= heartbeat_due_) {
    if (!followers_.empty()) CountHeartbeat(now_ - heartbeat_due_, options_.heartbeat_interval);
    SendHeartbeats();
  }
  for (auto& [id, progress] : followers_) {
    Replicate(id, progress);
    SendCommitIndex(id, progress);
  }
  if (transferee_ != 0 && !transferee_told_ && followers_.at(transferee_).match == log_.last()) {
    transferee_told_ = true;
    SendTo(transferee_, followers_.at(transferee_), {.kind = Kind::kTimeoutNow});
  }
}

TimePoint Leader::NextDeadline() const {
  TimePoint deadline = std::min(heartbeat_due_, round_widens_);
  for (const auto& [id, progress] : followers_) deadline = std::min(deadline, progress.news_due);
  return deadline;
}

void Leader::Replicate(Id id, Progress& progress) {
  if (progress.next <= log_.snapshot_index()) return;
  if (progress.probe_due && outbox_.HasRoom(id)) {
    progress.probe_due = false;
    SendAppend(id, progress, {}, kWantsReply);
  }
  while (!progress.probing && progress.next <= log_.last() &&
         progress.flight_bytes < kFlightBytesMax && progress.flights.size() < kFlightsMax &&
         outbox_.HasRoom(id)) {
    const Slice slice = log_.Read(progress.next, log_.last());
    if (slice.empty()) return;
    SendAppend(id, progress, slice.bytes, 0);
    progress.next = slice.last + 1;
    progress.flights.push_back({slice.last, slice.bytes.size()});
    progress.flight_bytes += slice.bytes.size();
  }
}

void Leader::SendAppend(Id id, Progress& progress, std::string_view entries, uint64_t flags) {
  SendTo(id, progress,
         {.kind = Kind::kAppend,
          .index = progress.next - 1,
          .log_term = log_.TermAt(progress.next - 1),
          .flags = flags,
          .data = entries});
}

void Leader::SendCommitIndex(Id id, Progress& progress) {
  if (const ReadGrant grant = std::exchange(progress.grant, {}); grant.id != 0) {
    SendTo(id, progress, {.kind = Kind::kReadIndexReply, .index = grant.index, .id = grant.id});
  }
  const bool untold = progress.commit_sent < log_.commit();
  if (!untold || !outbox_.HasRoom(id)) {
    progress.news_due = TimePoint::max();  // Heartbeats tell it.
  } else if (progress.watched || progress.awaited > progress.commit_sent ||
             now_ >= progress.news_due) {
    SendTo(id, progress, {.kind = Kind::kCommit});
  } else {
    progress.news_due = std::min(progress.news_due, now_ + kCommitDelay);
  }
}

void Leader::SendHeartbeats() {
  heartbeat_due_ = now_ + options_.heartbeat_interval;
  transferee_told_ = false;
  for (auto& [id, progress] : followers_) {
    SendHeartbeat(id, progress);
    // No progress for a whole interval may mean that an append was lost.
    const bool stuck =
        progress.match + 1 < progress.next && progress.match == progress.match_at_heartbeat;
    if (progress.probing || stuck) progress.probe_due = true;
    progress.match_at_heartbeat = progress.match;
  }
}

void Leader::SendHeartbeat(Id id, Progress& progress) {
  progress.round_asked = round_;
  SendTo(id, progress,
         {.kind = Kind::kHeartbeat,
          .index = progress.match,
          .log_term = log_.TermAt(progress.match),
          .id = round_});
}

void Leader::SendTo(Id id, Progress& progress, Message message) {
  message.term = log_.term();
  message.commit = progress.commit_sent = log_.commit();
  progress.news_due = TimePoint::max();
  outbox_.Send(id, message);
}

// ---- Read rounds (Raft thesis, 6.4) ----

void Leader::RequestRead(Id from, uint64_t id) {
  if (from == options_.self) {
    own_read_waiting_ = id;
    round_wanted_ = true;
    return;
  }
  const auto found = followers_.find(from);
  if (found == followers_.end()) return;
  // The request shows that its sender was in this term after its reads arrived, and so are we. If
  // the two of us are a quorum, that is all that a round would prove.
  const Membership& membership = log_.membership();
  if (CommittedInTerm() &&
      membership.HasQuorum([&](Id voter) { return voter == from || voter == options_.self; })) {
    found->second.grant = {id, log_.commit()};
    return;
  }
  found->second.read_waiting = id;
  round_wanted_ = true;
}

void Leader::BeginRound() {
  ++round_;
  round_open_ = true;
  round_wanted_ = false;
  round_index_ = log_.commit();
  round_widens_ = now_ + kQuorumPatience;
  own_read_in_round_ = std::exchange(own_read_waiting_, 0);
  for (auto& [id, progress] : followers_) {
    progress.read_in_round = std::exchange(progress.read_waiting, 0);
  }
  AskQuickestQuorum();
  FinishRoundIfAnswered();
}

void Leader::AskQuickestQuorum() {
  for (size_t asked = 1; asked < log_.membership().quorum(); ++asked) {
    auto best = followers_.end();
    for (auto each = followers_.begin(); each != followers_.end(); ++each) {
      if (each->second.round_asked == round_ || !log_.membership().IsVoter(each->first)) continue;
      if (best == followers_.end() || each->second.round_helped > best->second.round_helped) {
        best = each;
      }
    }
    SendHeartbeat(best->first, best->second);
  }
}

void Leader::AskEveryone() {
  round_widens_ = TimePoint::max();
  for (auto& [id, progress] : followers_) {
    if (progress.round_asked != round_ && log_.membership().IsVoter(id))
      SendHeartbeat(id, progress);
  }
}

void Leader::FinishRoundIfAnswered() {
  const auto answered = [&](Id id) {
    return id == options_.self || followers_.at(id).round_answered == round_;
  };
  if (!round_open_ || !log_.membership().HasQuorum(answered)) return;
  round_open_ = false;
  round_widens_ = TimePoint::max();
  if (own_read_in_round_ != 0) read_grant_ = {own_read_in_round_, round_index_};
  for (auto& [id, progress] : followers_) {
    if (progress.read_in_round != 0) progress.grant = {progress.read_in_round, round_index_};
  }
}

}  // namespace bulkhead::raft
