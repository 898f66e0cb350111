#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"

namespace bulkhead::raft {

inline constexpr size_t kMoveRequestsMax = 64;  // More are refused with "too many requests".

// Decides when a leader transfers leadership, and to whom: on request, before stopping, when its
// disk or applier stalls, when only its applier lags, when its data has diverged, and when its
// followers' proposals cannot reach it.
class HandOver {
 public:
  HandOver(const Context& context, const ApplierLink& applier)
      : context_(context), applier_(applier) {}

  void MoveLeader(const Requester& requester, MemberId target);
  // Calls Host::HandedOver once another member leads, or none can, or after an election timeout.
  void Leave();
  bool leaving() const { return leaving_; }

  void Advance(const Wait& disk);
  TimePoint NextDeadline() const { return leave_by_.value_or(TimePoint::max()); }

 private:
  struct Move {
    Requester requester;
    MemberId target{};
    TimePoint expires;
  };

  void AnswerMoves();
  void AdvanceLeaving();
  // For a fault that only another leader can cure.
  void HandOverBecause(Leader& leader, const char* reason);
  void HandOverIfStalled(Leader& leader, const char* stalled, Index held_up, bool own_disk_moves);
  void HandOverIfLagging(Leader& leader);
  bool IsFit(const Leader& leader, MemberId id, bool slow_will_do) const;
  // The eligible voter that is most up to date, or kNoMember.
  MemberId MostUpToDate(const Leader& leader, const std::function<bool(MemberId)>& eligible) const;
  // The fit voter that is most up to date, or kNoMember.
  MemberId Successor(const Leader& leader, bool slow_will_do) const;
  // As Successor, but a slow voter will do if there is no other.
  MemberId AnySuccessor(const Leader& leader) const;

  const Context& context_;
  const ApplierLink& applier_;
  std::vector<Move> moves_;
  bool leaving_ = false;
  std::optional<TimePoint> leave_by_;
  TimePoint next_attempt_;
  std::optional<TimePoint> lagging_alone_since_;
  Term attempted_in_term_{};
};

}  // namespace bulkhead::raft
