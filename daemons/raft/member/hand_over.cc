#include "daemons/raft/member/hand_over.h"

#include "shared/api/errors.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

constexpr uint64_t kUnable = kDeclinesToLead | kNeedsSnapshot;
constexpr uint64_t kUnwell = kUnable | kSlow;
// Proposals wait during a transfer, so one that failed is not tried again for this many election
// timeouts.
constexpr int kRetryInterval = 3;

}  // namespace

void HandOver::MoveLeader(const Requester& requester, Id target) {
  Leader* const leader = context_.core.leader();
  if (leader == nullptr) return context_.Refuse(requester, errors::kNotLeader);
  if (target == context_.self()) return context_.Answer(requester, 0, {});
  if (!context_.log.membership().IsVoter(target) ||
      (leader->followers().at(target).health & kDiverged) != 0) {
    return context_.Refuse(requester, errors::kBadTransferee);
  }
  if (moves_.size() >= kMoveRequestsMax)
    return context_.Refuse(requester, errors::kTooManyRequests);
  log::Info("moving leadership on request", {{"member-id", log::Hex(target)}});
  leader->TransferTo(target);
  moves_.push_back({requester, target, context_.now() + context_.config.RequestTimeout()});
}

void HandOver::Leave() {
  leaving_ = true;
  if (context_.core.leader() == nullptr) return context_.host.HandedOver();
  leave_by_ = context_.now() + context_.config.election_timeout;
}

void HandOver::Advance(const Wait& disk, const Wait& applier) {
  AnswerMoves();
  if (leave_by_) return AdvanceLeaving();
  Leader* const leader = context_.core.leader();
  if (leader == nullptr || leader->transferee() != 0) return;
  if ((context_.core.health() & kDiverged) != 0) {
    return HandOverBecause(*leader, "its data differs from the majority's");
  }
  if ((context_.core.health() & kCutOff) != 0) {
    return HandOverBecause(*leader, "its connections to a quorum pass only small messages");
  }
  if (context_.now() < next_attempt_) return;
  const Duration timeout = context_.config.disk_stall_timeout;
  if (disk.Stalled(timeout) || context_.log.full()) {
    HandOverIfStalled(*leader, "disk", disk.index, /*own_disk_moves=*/false);
  } else if (applier.Stalled(timeout)) {
    HandOverIfStalled(*leader, "applier", applier.index,
                      !disk.Slow(timeout) && context_.log.synced() >= applier.index);
  }
}

void HandOver::AnswerMoves() {
  const Leader* const leader = context_.core.leader();
  std::erase_if(moves_, [&](const Move& move) {
    if (context_.core.leader_id() == move.target) {
      context_.Answer(move.requester, 0, {});
      return true;
    }
    const bool failed = leader != nullptr && leader->transferee() != move.target;
    if (!failed && context_.now() < move.expires) return false;
    context_.Refuse(move.requester, errors::kTransferTimeout);
    return true;
  });
}

void HandOver::AdvanceLeaving() {
  Leader* const leader = context_.core.leader();
  bool done = context_.now() >= *leave_by_ || (leader == nullptr && context_.core.leader_id() != 0);
  if (!done && leader != nullptr && leader->transferee() == 0) {
    const Id successor = AnySuccessor(*leader);
    done = successor == 0;
    if (!done) {
      log::Info("handing over leadership before stopping", {{"member-id", log::Hex(successor)}});
      leader->TransferTo(successor);
    }
  }
  if (!done) return;
  leave_by_.reset();
  context_.host.HandedOver();
}

void HandOver::HandOverBecause(Leader& leader, const char* reason) {
  if (attempted_in_term_ == context_.core.term() && context_.now() < next_attempt_) return;
  const Id successor = AnySuccessor(leader);
  // Early in a term, a voter that has acknowledged nothing may be cut off.
  if (successor == 0 || leader.followers().at(successor).match == 0) return;
  log::Warn("handing over leadership because this member is unfit",
            {{"reason", reason}, {"member-id", log::Hex(successor)}});
  leader.TransferTo(successor);
  attempted_in_term_ = context_.core.term();
  next_attempt_ = context_.now() + kRetryInterval * context_.config.election_timeout;
}

// The successor needs a quorum whose disks have just shown that they move, by syncing the very
// entry that is held up here.
void HandOver::HandOverIfStalled(Leader& leader, const char* stalled, Index held_up,
                                 bool own_disk_moves) {
  const auto moving = [&](Id id) {
    if (id == context_.self()) return own_disk_moves;
    return IsFit(leader, id, kUnwell) && leader.followers().at(id).match >= held_up;
  };
  if (!context_.log.membership().HasQuorum(moving)) return;
  const Id successor = Successor(leader, kUnwell);
  if (successor == 0) return;
  log::Warn("handing over leadership because of a stall",
            {{"stalled", stalled}, {"member-id", log::Hex(successor)}});
  leader.TransferTo(successor);
  next_attempt_ = context_.now() + kRetryInterval * context_.config.election_timeout;
}

bool HandOver::IsFit(const Leader& leader, Id id, uint64_t unfit_health) const {
  if (id == context_.self()) return false;
  const Progress& progress = leader.followers().at(id);
  return leader.IsAlive(progress) && (progress.health & unfit_health) == 0 &&
         context_.network.HasRoom(id) && !context_.core.IsStalled(id);
}

Id HandOver::Successor(const Leader& leader, uint64_t unfit_health) const {
  const auto rank = [&](Id id) {
    const Progress& progress = leader.followers().at(id);
    return std::pair(progress.match, progress.heard);
  };
  Id best = 0;
  for (const Id id : context_.log.membership().voters()) {
    if (IsFit(leader, id, unfit_health) && (best == 0 || rank(id) > rank(best))) best = id;
  }
  return best;
}

Id HandOver::AnySuccessor(const Leader& leader) const {
  const Id well = Successor(leader, kUnwell);
  return well != 0 ? well : Successor(leader, kUnable);
}

}  // namespace bulkhead::raft
