#pragma once

#include <optional>
#include <vector>

#include "daemons/raft/member/context.h"

namespace bulkhead::raft {

inline constexpr size_t kMoveRequestsMax = 64;  // More are refused with "too many requests".

// Decides when a leader gives way, and to whom: on request, before stopping, when its disk or
// applier stalls, when its data has diverged, and when its followers' proposals cannot reach it.
class HandOver {
 public:
  explicit HandOver(const Context& context) : context_(context) {}

  void MoveLeader(const Requester& requester, Id target);
  // Calls Host::HandedOver once another member leads, or none can, or after an election timeout.
  void Leave();
  bool leaving() const { return leaving_; }

  void Advance(const Wait& disk, const Wait& applier);
  TimePoint NextDeadline() const { return leave_by_.value_or(TimePoint::max()); }

 private:
  struct Move {
    Requester requester;
    Id target = 0;
    TimePoint expires;
  };

  void AnswerMoves();
  void AdvanceLeaving();
  // For a fault that only another leader can cure.
  void HandOverBecause(Leader& leader, const char* reason);
  void HandOverIfStalled(Leader& leader, const char* stalled, Index held_up, bool own_disk_moves);
  bool IsFit(const Leader& leader, Id id, uint64_t unfit_health) const;
  // The most caught-up voter, or 0.
  Id Successor(const Leader& leader, uint64_t unfit_health) const;
  // As Successor, but a slow voter will do if there is no other.
  Id AnySuccessor(const Leader& leader) const;

  const Context& context_;
  std::vector<Move> moves_;
  bool leaving_ = false;
  std::optional<TimePoint> leave_by_;
  TimePoint next_attempt_;
  Term attempted_in_term_ = 0;
};

}  // namespace bulkhead::raft
