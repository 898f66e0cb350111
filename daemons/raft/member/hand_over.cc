#include "daemons/raft/member/hand_over.h"

#include "shared/api/errors.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// Proposals wait during a transfer, so one that failed is not tried again for this many election
// timeouts.
constexpr int kRetryInterval = 3;

}  // namespace

void HandOver::MoveLeader(const Requester& requester, MemberId target) {
  Leader* const leader = context_.core.leader();
  if (leader == nullptr) return context_.Refuse(requester, errors::kNotLeader);
  if (target == context_.self()) return context_.Answer(requester, 0, {});
  if (!context_.log.membership().IsVoter(target) ||
      leader->followers().at(target).health.diverged) {
    return context_.Refuse(requester, errors::kBadTransferee);
  }
  if (moves_.size() >= kMoveRequestsMax)
    return context_.Refuse(requester, errors::kTooManyRequests);
  log::Info("moving leadership on request", {{"member-id", Hex(target)}});
  leader->TransferTo(target);
  moves_.push_back({requester, target, context_.now() + context_.config.RequestTimeout()});
}

void HandOver::Leave() {
  leaving_ = true;
  if (context_.core.leader() == nullptr) return context_.host.HandedOver();
  leave_by_ = context_.now() + context_.config.election_timeout;
}

void HandOver::Advance(const Wait& disk) {
  AnswerMoves();
  if (leave_by_) return AdvanceLeaving();
  Leader* const leader = context_.core.leader();
  if (leader == nullptr || leader->transferee() != kNoMember) return lagging_alone_since_.reset();
  if (context_.core.health().diverged) {
    return HandOverBecause(*leader, "its data differs from the majority's");
  }
  if (context_.core.health().cut_off) {
    return HandOverBecause(*leader, "its connections to a quorum pass only small messages");
  }
  if (context_.now() < next_attempt_) return;
  const Duration timeout = context_.config.disk_stall_timeout;
  const Wait applier = applier_.wait();
  if (disk.Stalled(timeout) || context_.log.full()) {
    HandOverIfStalled(*leader, "disk", disk.index, /*own_disk_moves=*/false);
  } else if (applier.Stalled(timeout)) {
    HandOverIfStalled(*leader, "applier", applier.index,
                      !disk.Slow(timeout) && context_.log.synced() >= applier.index);
  } else {
    HandOverIfLagging(*leader);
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
  bool done =
      context_.now() >= *leave_by_ || (leader == nullptr && context_.core.leader_id() != kNoMember);
  if (!done && leader != nullptr && leader->transferee() == kNoMember) {
    const MemberId successor = AnySuccessor(*leader);
    done = successor == kNoMember;
    if (!done) {
      log::Info("handing over leadership before stopping", {{"member-id", Hex(successor)}});
      leader->TransferTo(successor);
    }
  }
  if (!done) return;
  leave_by_.reset();
  context_.host.HandedOver();
}

void HandOver::HandOverBecause(Leader& leader, const char* reason) {
  if (attempted_in_term_ == context_.core.term() && context_.now() < next_attempt_) return;
  const MemberId successor = AnySuccessor(leader);
  // Early in a term, a voter that has acknowledged nothing may be cut off.
  if (successor == kNoMember || leader.followers().at(successor).match == Index{0}) return;
  log::Warn("handing over leadership because this member is unfit",
            {{"reason", reason}, {"member-id", Hex(successor)}});
  leader.TransferTo(successor);
  attempted_in_term_ = context_.core.term();
  next_attempt_ = context_.now() + kRetryInterval * context_.config.election_timeout;
}

// The successor needs a quorum whose disks have just shown that they move, by syncing the very
// entry that is held up here.
void HandOver::HandOverIfStalled(Leader& leader, const char* stalled, Index held_up,
                                 bool own_disk_moves) {
  const auto moving = [&](MemberId id) {
    if (id == context_.self()) return own_disk_moves;
    return IsFit(leader, id, /*slow_will_do=*/false) && leader.followers().at(id).match >= held_up;
  };
  if (!context_.log.membership().HasQuorum(moving)) return;
  const MemberId successor = Successor(leader, /*slow_will_do=*/false);
  if (successor == kNoMember) return;
  log::Warn("handing over leadership because of a stall",
            {{"stalled", stalled}, {"member-id", Hex(successor)}});
  leader.TransferTo(successor);
  next_attempt_ = context_.now() + kRetryInterval * context_.config.election_timeout;
}

// The others must keep up all the while, so that members that are equally slow do not take turns.
void HandOver::HandOverIfLagging(Leader& leader) {
  const auto keeps_up = [&](MemberId id) {
    if (!IsFit(leader, id, /*slow_will_do=*/false)) return false;
    const Health& health = leader.followers().at(id).health;
    return !health.lagging && health.applied > applier_.applied();
  };
  if (!applier_.lagging() || applier_.in_long_entry() ||
      !context_.log.membership().HasQuorum(keeps_up)) {
    return lagging_alone_since_.reset();
  }
  const TimePoint now = context_.now();
  if (!lagging_alone_since_) lagging_alone_since_ = now;
  if (now - *lagging_alone_since_ < kLagPatience * context_.config.disk_stall_timeout) return;
  const MemberId successor = MostUpToDate(leader, keeps_up);
  log::Warn(
      "handing over leadership because the applier lags",
      {{"lag-ms", applier_.lag() / std::chrono::milliseconds(1)}, {"member-id", Hex(successor)}});
  leader.TransferTo(successor);
  next_attempt_ = now + kRetryInterval * context_.config.election_timeout;
}

bool HandOver::IsFit(const Leader& leader, MemberId id, bool slow_will_do) const {
  if (id == context_.self()) return false;
  const Progress& progress = leader.followers().at(id);
  const Health& health = progress.health;
  const bool healthy =
      !health.DeclinesToLead() && !health.needs_snapshot && (slow_will_do || !health.slow);
  return leader.IsAlive(progress) && healthy && context_.network.HasRoom(id) &&
         !context_.core.IsStalled(id);
}

MemberId HandOver::Successor(const Leader& leader, bool slow_will_do) const {
  return MostUpToDate(leader, [&](MemberId id) { return IsFit(leader, id, slow_will_do); });
}

MemberId HandOver::MostUpToDate(const Leader& leader,
                                const std::function<bool(MemberId)>& eligible) const {
  const auto rank = [&](MemberId id) {
    const Progress& progress = leader.followers().at(id);
    return std::pair(progress.match, progress.last_heard);
  };
  MemberId best{};
  for (const MemberId id : context_.log.membership().voters()) {
    if (eligible(id) && (best == kNoMember || rank(id) > rank(best))) best = id;
  }
  return best;
}

MemberId HandOver::AnySuccessor(const Leader& leader) const {
  const MemberId healthy = Successor(leader, /*slow_will_do=*/false);
  return healthy != kNoMember ? healthy : Successor(leader, /*slow_will_do=*/true);
}

}  // namespace bulkhead::raft
