#pragma once

#include <deque>
#include <map>
#include <string>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/throttle.h"

namespace bulkhead::raft {

// Past any of these, a proposal is refused with "too many requests". Each queue is bounded apart.
inline constexpr size_t kHeldProposalsMax = 65536;
inline constexpr size_t kHeldBytesMax = 64 << 20;
inline constexpr size_t kHeldChangesMax = 64;
inline constexpr uint64_t kUncommittedMax = 65536;
inline constexpr uint64_t kUncommittedBytesMax = 256 << 20;
inline constexpr size_t kForwardersMax = 65536;  // Runs of other Raft processes, in one term.

// Takes each proposal to the leader's log at most once, and only in the proposal's own term.
//
// A proposal that cannot go on yet is held: while no leader is known or reachable, while leadership
// is being handed over, or behind another change of membership. It is dropped when the term ends,
// which tells its proposer to try again, or after the request timeout. A leader also holds
// clients' proposals that the throttle does not admit yet.
class Proposals {
 public:
  // `incarnation` is different for each run of this process.
  Proposals(const Context& context, const ApplierLink& applier, uint64_t incarnation)
      : context_(context), incarnation_(incarnation), throttle_(context, applier) {}

  // The payload of a change of membership is an Admin. The applier's proposals are not forwarded.
  void Propose(const Requester& requester, Term term, EntryKind kind, std::string_view payload);
  void On(MemberId from, const ForwardedProposal& forwarded);
  // Lets held proposals go on if they can.
  void Advance();
  TimePoint NextDeadline() const;
  bool throttled() const { return throttle_.on(); }

 private:
  struct Held {
    Requester requester;
    TimePoint expires;
    std::string payload;
  };

  struct Queue {
    std::deque<Held> held;
    size_t bytes = 0;
  };

  void EnterTerm();
  void Enqueue(const Requester& requester, EntryKind kind, std::string_view payload);
  bool Forward(const Requester& requester, EntryKind kind, std::string_view payload);
  // Returns false if the proposal must wait.
  bool Dispatch(const Requester& requester, EntryKind kind, std::string_view payload);
  void AppendChange(Leader& leader, const Requester& requester, std::string_view payload);
  void Release(Queue& queue, EntryKind kind);
  void RefuseOverdue();

  const Context& context_;
  const uint64_t incarnation_;
  uint64_t forwards_ = 0;
  Term term_{};
  Throttle throttle_;
  Queue writes_;  // Of clients.
  Queue own_;     // Of this member's applier, such as the expiry of leases.
  Queue changes_;
  std::map<std::pair<MemberId, uint64_t>, uint64_t> last_forward_;  // By member and incarnation.
};

}  // namespace bulkhead::raft
