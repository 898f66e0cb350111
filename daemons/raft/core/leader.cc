#include "daemons/raft/core/leader.h"

#include <algorithm>
#include <functional>

#include "shared/base/check.h"

namespace bulkhead::raft {

Leader::Leader(const Options& options, const TimePoint& now, Log& log, Outbox& outbox)
    : options_(options),
      now_(now),
      log_(log),
      outbox_(outbox),
      first_index_(log.last() + 1),
      heartbeat_due_(now),
      reads_(options.self, now, log, first_index_) {
  AdoptMembership();
  log_.Append({.term = log_.term()});
}

void Leader::AdoptMembership() {
  membership_index_ = log_.membership_index();
  const Membership& membership = log_.membership();
  std::erase_if(followers_, [&](const auto& each) { return !membership.Find(each.first); });
  for (const MemberId id : membership.members()) {
    if (id == options_.self) continue;
    // At the start of the term, the append of the empty entry serves as the first probe.
    followers_.try_emplace(id, Progress{.next = log_.last() + 1,
                                        .probe_due = log_.last() >= first_index_,
                                        .last_heard = now_,
                                        .last_advanced = now_});
  }
  if (!membership.IsVoter(transferee_)) transferee_ = kNoMember;
  reads_.OnMembershipChanged();
}

// ---- Responses ----

Progress* Leader::HeardFrom(MemberId id) {
  const auto found = followers_.find(id);
  if (found == followers_.end()) return nullptr;
  found->second.last_heard = now_;
  return &found->second;
}

void Leader::On(MemberId from, const AppendAccepted& response) {
  Progress* const progress = HeardFrom(from);
  if (progress == nullptr) return;
  progress->watched = response.watched;
  Acknowledge(*progress, response.acknowledgement);
}

// A wrong guess at `next` costs only another probe, since the follower checks every append.
void Leader::On(MemberId from, const AppendRejected& response) {
  Progress* const progress = HeardFrom(from);
  if (progress == nullptr) return;
  const bool stale = response.previous <= progress->match || response.previous >= progress->next ||
                     (progress->probing && response.previous != progress->next - 1);
  if (stale) return;
  const Index guess = log_.LastPossibleMatch(
      {std::min(response.hint.index, response.previous - 1), response.hint.term});
  progress->next = std::max(guess, progress->match) + 1;
  progress->probing = progress->probe_due = true;
  progress->in_flight.Clear();
}

void Leader::On(MemberId from, const HeartbeatResponse& response) {
  Progress* const progress = HeardFrom(from);
  if (progress == nullptr) return;
  progress->health = response.health;
  if (from == transferee_ && response.health.DeclinesToLead()) transferee_ = kNoMember;
  Acknowledge(*progress, response.acknowledgement);
  reads_.OnHeartbeatResponse(from, response.read_round);
}

// An acknowledgement from this term describes this leader's log, which never loses an entry. So a
// late or repeated one is still true, and `match` only rises.
void Leader::Acknowledge(Progress& progress, const Acknowledgement& acknowledgement) {
  const auto [synced, matched] = acknowledgement;
  if (matched > log_.last() || synced > matched) return;  // No correct follower says this.
  if (matched + 1 >= progress.next) {
    progress.next = matched + 1;
    progress.probing = progress.probe_due = false;
  }
  if (synced <= progress.match) return;
  progress.match = synced;
  progress.last_advanced = now_;
  progress.in_flight.RemoveUpTo(synced);
}

void Leader::OnLinkUp(MemberId peer) {
  const auto found = followers_.find(peer);
  if (found == followers_.end()) return;
  Progress& progress = found->second;
  if (progress.HasUnacknowledged()) progress.probe_due = true;
  SendHeartbeat(peer, progress);
}

void Leader::ForgetPeer(MemberId peer) {
  const auto found = followers_.find(peer);
  if (found == followers_.end()) return;
  found->second = {.next = log_.last() + 1, .probing = true};
  reads_.ForgetPeer(peer);
}

// ---- Commitment ----

bool Leader::Advance() {
  AdvanceCommit();
  while (membership_index_ != log_.membership_index()) {
    AdoptMembership();
    // A leader that removes itself leads until that is committed (thesis 4.2.2).
    if (!log_.membership().IsVoter(options_.self)) return false;
    AdvanceCommit();  // The new quorum may hold more.
  }
  if (transferee_ != kNoMember && now_ >= transfer_ends_) transferee_ = kNoMember;
  // Check-quorum (thesis 6.2) only frees the clients of a leader that is cut off. Safety does not
  // rest on it: such a leader can neither commit nor confirm a read.
  return now_ < heartbeat_due_ || HasLiveQuorum();
}

void Leader::AdvanceCommit() {
  if (log_.commit() == log_.last() || membership_index_ != log_.membership_index()) return;
  // Only synced copies count, the leader's included. The leader writes in parallel with its
  // followers, which may commit an entry without it (thesis 10.2.1).
  matches_.clear();
  for (const MemberId id : log_.membership().voters()) {
    matches_.push_back(id == options_.self ? log_.synced() : followers_.at(id).match);
  }
  std::sort(matches_.begin(), matches_.end(), std::greater<>());
  const Index on_quorum = matches_[log_.membership().quorum() - 1];
  // An earlier term's entry can be on a quorum and still be overwritten, by a candidate whose last
  // entry has a later term. Once an entry of this term is on a quorum, no candidate that lacks it
  // can win, and that protects all the entries before it too (thesis 3.6.2).
  if (on_quorum >= first_index_) log_.CommitTo(on_quorum);
}

bool Leader::IsAlive(const Progress& progress) const {
  return now_ - progress.last_heard < options_.election_timeout;
}

bool Leader::HasLiveQuorum() const {
  return log_.membership().HasQuorum(
      [&](MemberId id) { return id == options_.self || IsAlive(followers_.at(id)); });
}

// ---- Proposals and transfers ----

void Leader::Propose(EntryKind kind, std::string_view payload, MemberId origin) {
  CHECK(transferee_ == kNoMember);  // The target could never catch up.
  CHECK(kind == EntryKind::kNormal || CanChangeMembership());
  log_.Append({log_.term(), kind, payload});
  const auto found = followers_.find(origin);
  if (found != followers_.end()) found->second.last_forwarded = log_.last();
}

// A change adds or removes one voter, so any quorums from before and after it overlap (thesis 4.1).
// That holds only for neighbouring memberships, so a change waits until the last one is committed.
// It also waits for a commit in this term. Until then, a rival change that an earlier leader left
// in some other log could still be elected, and its quorums need not overlap with those of our
// change.
bool Leader::CanChangeMembership() const {
  return log_.commit() >= first_index_ && !log_.has_uncommitted_membership() &&
         transferee_ == kNoMember;
}

void Leader::TransferTo(MemberId target) {
  CHECK(target != options_.self);
  CHECK(log_.membership().IsVoter(target));
  if (target == transferee_) return;
  transferee_ = target;
  timeout_now_sent_ = false;
  transfer_ends_ = now_ + options_.election_timeout;
}

// ---- Sending ----

template <typename LeaderMessage>
void Leader::SendTo(MemberId id, Progress& progress, LeaderMessage message) {
  message.term = log_.term();
  message.commit = progress.commit_sent = log_.commit();
  progress.commit_notice_due = TimePoint::max();
  outbox_.Send(id, message);
}

void Leader::Send() {
  reads_.Advance([this](MemberId id) { SendHeartbeat(id, followers_.at(id)); });
  if (now_ >= heartbeat_due_) SendHeartbeats();
  for (auto& [id, progress] : followers_) {
    Replicate(id, progress);
    if (const ReadGrant grant = reads_.TakeGrant(id); grant.id != 0) {
      SendTo(id, progress, ReadIndexResponse{.grant = grant});
    }
    SendCommitIndex(id, progress);
  }
  if (transferee_ == kNoMember || timeout_now_sent_) return;
  if (Progress& progress = followers_.at(transferee_); progress.match == log_.last()) {
    timeout_now_sent_ = true;
    SendTo(transferee_, progress, TimeoutNow{});
  }
}

TimePoint Leader::NextDeadline() const {
  TimePoint deadline = std::min(heartbeat_due_, reads_.NextDeadline());
  for (const auto& [id, progress] : followers_) {
    deadline = std::min(deadline, progress.commit_notice_due);
  }
  return deadline;
}

void Leader::Replicate(MemberId id, Progress& progress) {
  if (progress.next <= log_.snapshot_index()) return;  // The owner sends it a snapshot.
  if (progress.probe_due && outbox_.HasRoom(id)) {
    progress.probe_due = false;
    SendTo(id, progress, AppendRequest{.previous = log_.IdAt(progress.next - 1), .is_probe = true});
  }
  while (!progress.probing && progress.next <= log_.last() && !progress.in_flight.full() &&
         outbox_.HasRoom(id)) {
    const Slice slice = log_.Read(progress.next, log_.last());
    if (slice.empty()) return;  // They are being fetched from disk.
    SendTo(id, progress,
           AppendRequest{.previous = log_.IdAt(progress.next - 1), .entries = slice.bytes});
    progress.next = slice.last + 1;
    progress.in_flight.Add(slice.last, slice.bytes.size());
  }
}

void Leader::SendCommitIndex(MemberId id, Progress& progress) {
  const bool client_waits = progress.watched || progress.last_forwarded > progress.commit_sent;
  progress.commit_notice_due = std::min(progress.commit_notice_due, now_ + options_.commit_delay);
  if (progress.commit_sent == log_.commit() || !outbox_.HasRoom(id)) {
    progress.commit_notice_due = TimePoint::max();  // Heartbeats carry it too.
  } else if (client_waits || now_ >= progress.commit_notice_due) {
    SendTo(id, progress, CommitNotice{});
  }
}

void Leader::SendHeartbeats() {
  heartbeat_due_ = now_ + options_.heartbeat_interval;
  timeout_now_sent_ = false;  // It may have been lost.
  for (auto& [id, progress] : followers_) {
    SendHeartbeat(id, progress);
    // No progress for a whole interval may mean that an append was lost.
    const bool stuck =
        progress.HasUnacknowledged() && progress.match == progress.match_at_heartbeat;
    if (progress.probing || stuck) progress.probe_due = true;
    progress.match_at_heartbeat = progress.match;
  }
}

void Leader::SendHeartbeat(MemberId id, Progress& progress) {
  SendTo(id, progress,
         Heartbeat{.acknowledged = log_.IdAt(progress.match),
                   .read_round = reads_.OnHeartbeatSent(id)});
}

void Leader::CheckInvariants() const {
  CHECK(log_.vote() == options_.self);
  CHECK(log_.vote_synced());
  CHECK(log_.last_entry().term == log_.term());
  for (const auto& [id, progress] : followers_) {
    CHECK(progress.match < progress.next);
    CHECK(progress.next <= log_.last() + 1);
    CHECK(progress.commit_sent <= log_.commit());
  }
}

}  // namespace bulkhead::raft
