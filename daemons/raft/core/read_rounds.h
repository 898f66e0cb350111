#pragma once

#include <absl/functional/function_ref.h>

#include <map>

#include "daemons/raft/core/log.h"
#include "daemons/raft/core/messages.h"
#include "shared/base/time.h"

namespace bulkhead::raft {

// How long a round waits for the quorum that it asked first, before it asks every voter.
inline constexpr Duration kQuorumPatience = std::chrono::milliseconds(4);

// The leader's side of ReadIndex (thesis 6.4), for one term.
//
// A read must see every write that was acknowledged before the read arrived. The leader's commit
// index covers those writes if the leader has committed in its own term, and no later leader had
// been elected when the read arrived. A round proves the latter: it starts after the read arrived,
// and a quorum responds to its heartbeats while still in this term. Any later leader needs the vote
// of a member of that quorum. No clock is involved.
//
// One round runs at a time, for all the requests that arrived before it began.
class ReadRounds {
 public:
  // `first_index` is the term's first entry. The references must outlive this.
  ReadRounds(MemberId self, const TimePoint& now, const Log& log, Index first_index)
      : self_(self), now_(now), log_(log), first_index_(first_index) {}

  // Call it first, and whenever the membership in force has changed.
  void OnMembershipChanged();
  void ForgetPeer(MemberId peer);

  // `from` may be the leader itself.
  void OnRequest(MemberId from, const ReadIndexRequest& request);
  // Returns the round to put in a heartbeat for this follower.
  uint64_t OnHeartbeatSent(MemberId to);
  void OnHeartbeatResponse(MemberId from, uint64_t round);

  // Starts a round if requests wait, and widens a round that is late.
  void Advance(absl::FunctionRef<void(MemberId)> send_heartbeat);
  TimePoint NextDeadline() const { return widen_at_; }

  // The member's latest grant, once. Its id is 0 if there is none.
  ReadGrant TakeGrant(MemberId member);

 private:
  struct Participant {
    uint64_t round_sent = 0;
    uint64_t round_confirmed = 0;
    uint64_t round_confirmed_in_time = 0;  // The last that it confirmed before the round ended.
    uint64_t next_request = 0;             // Waits for the next round.
    uint64_t current_request = 0;          // Waits for this round.
    ReadGrant grant;
  };

  bool CommittedInTerm() const { return log_.commit() >= first_index_; }
  bool IsUnaskedVoter(MemberId id, const Participant& participant) const;
  void BeginRound();
  void AskQuickestQuorum(absl::FunctionRef<void(MemberId)> send_heartbeat);
  void EndRoundIfConfirmed();

  const MemberId self_;
  const TimePoint& now_;
  const Log& log_;
  const Index first_index_;
  std::map<MemberId, Participant> participants_;  // Every member, the leader included.

  uint64_t round_ = 0;
  bool round_open_ = false;
  bool round_wanted_ = false;
  Index read_index_{};  // The commit index when the round began.
  TimePoint widen_at_ = TimePoint::max();
};

}  // namespace bulkhead::raft
