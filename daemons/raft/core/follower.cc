#include "daemons/raft/core/follower.h"

#include <algorithm>

#include "daemons/raft/core/data_loss.h"
#include "shared/base/check.h"

namespace bulkhead::raft {
namespace {

// In election timeouts: far longer than a deposed leader can go on without noticing.
constexpr int kConflictPatience = 10;

}  // namespace

bool Follower::HasRecentLeader() const {
  return leader_ != kNoMember && now_ - leader_heard_ < options_.election_timeout;
}

void Follower::OnLeaderMessage(MemberId leader, Index commit) {
  leader_ = leader;
  // A silence, such as a partition, is no proof that a conflicting leader has stayed in office.
  if (now_ - leader_heard_ > options_.election_timeout) conflicting_since_.reset();
  leader_heard_ = now_;
  leader_commit_ = std::max(leader_commit_, commit);
  Match(matched_);
}

// The leader's commit index speaks of the leader's log. Beyond `matched_`, ours may hold other
// entries at the same indexes, so we commit no further than that.
void Follower::Match(Index index) {
  matched_ = std::max(matched_, index);
  log_.CommitTo(std::min(leader_commit_, matched_));
}

// The log now ends at a committed entry. Core::LearnCommit says why that counts as matched.
void Follower::OnLogReset() { matched_ = leader_ == kNoMember ? Index{0} : log_.last(); }

// ---- Appends ----

absl::Status Follower::On(const AppendRequest& request) {
  const EntryId& previous = request.previous;
  if (ConflictsWithCommitted(previous)) return OnConflictWithCommitted(previous.index);
  // The consistency check (thesis 3.5): if we hold the entry before these, our log equals the
  // leader's up to there. Entries below the snapshot are committed, so they need no check.
  if (previous.index >= log_.snapshot_index() && !log_.Contains(previous)) {
    outbox_.Send(leader_, AppendRejected{.term = log_.term(),
                                         .previous = previous.index,
                                         .hint = log_.IdAt(log_.LastPossibleMatch(previous))});
    return absl::OkStatus();
  }
  if (request.is_probe) acknowledgement_due_ = true;
  Match(std::max(previous.index, log_.snapshot_index()));
  return AppendEntries(request);
}

absl::Status Follower::AppendEntries(const AppendRequest& request) {
  const auto ignore_the_rest = [&] {
    log::Debug("ignored entries that are malformed",
               {{"member-id", Hex(leader_)}, {"index", Raw(request.previous.index)}});
    return absl::OkStatus();
  };
  Index index = request.previous.index;
  Entry entry;
  // Entries that find no room are not acknowledged, so the leader sends them again.
  for (std::string_view rest = request.entries; !rest.empty() && log_.HasRoom();) {
    if (!TakeEntry(rest, entry) || entry.term > request.term) return ignore_the_rest();
    const EntryId id{++index, entry.term};
    if (ConflictsWithCommitted(id)) return OnConflictWithCommitted(index);
    if (index <= log_.snapshot_index()) continue;
    // Only a conflict truncates. A delayed append may end before entries that we have acknowledged
    // since, and those must stay.
    if (!log_.Contains(id)) {
      if (index <= std::max(log_.commit(), matched_) || entry.term < log_.TermAt(index - 1) ||
          (entry.kind == EntryKind::kMembership && !Membership::ParseChange(entry.payload))) {
        return ignore_the_rest();
      }
      // What goes is not committed, or the leader would hold it (Leader Completeness, thesis 3.6).
      if (index <= log_.last()) log_.TruncateFrom(index);
      log_.Append(entry);
    }
    Match(index);
  }
  return absl::OkStatus();
}

// Below the snapshot, only the snapshot's own term is known, and no earlier entry has a later one.
bool Follower::ConflictsWithCommitted(const EntryId& leaders) const {
  if (leaders.index > log_.commit()) return false;
  if (leaders.index < log_.snapshot_index()) return leaders.term > log_.snapshot().term;
  return leaders.term != log_.TermAt(leaders.index);
}

// In a sound cluster only a deposed leader can conflict with a committed entry, when we have learnt
// of a later leader's commit but not of its term (thesis, figure 3.7). A deposed leader cannot
// commit its own entry, and soon steps down. Any other conflict means that writes were lost.
absl::Status Follower::OnConflictWithCommitted(Index index) {
  if (!conflicting_since_) conflicting_since_ = now_;
  if (index > leader_commit_ &&
      now_ - *conflicting_since_ < kConflictPatience * options_.election_timeout) {
    return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat(
      "the leader ", Hex(leader_), " of term ", log_.term(), " contradicts entry ", index,
      ", which member ", Hex(options_.self), " holds as committed: members that lost their data ",
      "have elected it. Keep this data directory, which may hold the only copy of acknowledged ",
      "writes. To go on from it, stop the others and start it with --force-new-cluster. To give ",
      "it up: ", kHowToReplace));
}

// ---- Heartbeats and acknowledgements ----

absl::Status Follower::On(const Heartbeat& heartbeat, const Health& health) {
  // An entry that we synced and that is committed never leaves our log, unless the disk forgot it.
  const Index must_hold = std::min(heartbeat.acknowledged.index, heartbeat.commit);
  if (must_hold > log_.last()) return LostEntriesError(options_.self, must_hold, log_.last());
  // After a restart, this restores `matched_` without an append.
  if (log_.Contains(heartbeat.acknowledged)) Match(heartbeat.acknowledged.index);
  SendHeartbeatResponse(heartbeat.read_round, health);
  return absl::OkStatus();
}

// It is worked out afresh for each message, so a sync that ends after a truncation or in a later
// term acknowledges nothing stale. The term must be synced too: after a crash we could otherwise
// follow an earlier leader again, and let it overwrite what we have acknowledged.
Acknowledgement Follower::CurrentAcknowledgement() const {
  return {.synced = log_.vote_synced() ? std::min(matched_, log_.synced()) : Index{0},
          .matched = matched_};
}

// Confirming a read round needs no sync: it only says that we have not voted in a later term.
void Follower::SendHeartbeatResponse(uint64_t read_round, const Health& health) {
  outbox_.Send(leader_,
               HeartbeatResponse{log_.term(), CurrentAcknowledgement(), read_round, health});
}

void Follower::SendAcknowledgement(bool watched) {
  const Acknowledgement acknowledgement = CurrentAcknowledgement();
  if (leader_ == kNoMember) return;
  if (acknowledgement.synced <= acknowledged_ && !acknowledgement_due_) return;
  acknowledged_ = acknowledgement.synced;
  acknowledgement_due_ = false;
  outbox_.Send(leader_, AppendAccepted{log_.term(), acknowledgement, watched});
}

void Follower::CheckInvariants() const {
  CHECK(matched_ <= log_.last());
  CHECK(leader_ != options_.self);
  CHECK(!vote_response_due || log_.vote() != kNoMember);
}

}  // namespace bulkhead::raft
