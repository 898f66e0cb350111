#pragma once

#include <set>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/peers.h"
#include "daemons/raft/member/wal_link.h"

namespace bulkhead::raft {

// Records of members that the membership does not list are kept only up to this many in all.
inline constexpr int kInstancesMax = 128;

// Keeps out a member that has lost its log or gone back to an older one, and so has forgotten votes
// and entries that the others count on.
//
// Each log has a random instance id. A member records the first that it learns for each other
// member, from that member or from any peer, and refuses a caller with another. Its records go
// ahead of everything else on each connection, and again as soon as it learns an id. So whoever
// counts its vote or acknowledgement has its records already, and counts no replaced instance in
// the same quorum. A member that finds itself contradicted by a peer's records stops.
class Instances {
 public:
  // The records are part of `identity`.
  Instances(const Context& context, peerpb::Identity& identity, WalLink& wal, const Peers& peers);

  // Decides whether a stream that Peers has checked is from the instance that we know.
  absl::Status Admit(const peerpb::Hello& hello);
  void On(MemberId from, const InstanceRecords& message);
  void OnLinkUp(MemberId peer, Lane lane) { Send(peer, lane, Encode()); }

  bool IsDisputed(MemberId id) const { return disputed_.contains(id); }
  // A caller whose instance id is not yet in the records. Nothing that it says may count.
  bool IsUnrecorded(MemberId id) const { return unrecorded_.contains(id); }
  // Whether this member may consider a request for its vote.
  bool MayVote(MemberId candidate, const EntryId& candidates_last);
  // Not OK once this member must stop for good.
  const absl::Status& failure() const { return failure_; }

  // Forgets removed members. A leader also tells everyone how far each log is known to reach.
  void Maintain();

 private:
  // Null for a member that needs no record, or for which there is no room.
  peerpb::Instance* RecordOf(MemberId id);
  // Returns whether it learnt of an instance, which peers must hear of at once.
  bool Merge(const peerpb::Instance& claim);
  // Returns whether that is news.
  bool NoteHeld(peerpb::Instance& record, Index held);
  absl::Status CheckSelf(MemberId from, const peerpb::Instance& claim) const;
  // Whether `peer` may have seen this member run before its present log, without our knowing.
  bool IsUnprovenTo(MemberId peer) const;
  bool IsBlank() const;
  Index OwnHeld() const;

  std::string Encode() const;
  void Send(MemberId to, Lane lane, std::string_view records) const;
  void SendToAll(std::initializer_list<Lane> lanes) const;

  const Context& context_;
  peerpb::Identity& identity_;
  WalLink& wal_;
  const Peers& peers_;
  std::set<MemberId>
      disputed_;  // As in the records, where a lookup for each message would be slow.
  std::set<MemberId> checked_by_;  // Peers whose records this run has passed.
  std::set<MemberId> unrecorded_;
  bool warned_ = false;
  Index held_published_{};
  TimePoint publish_due_;
  absl::Status failure_;
};

}  // namespace bulkhead::raft
