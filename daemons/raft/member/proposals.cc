#include "daemons/raft/member/proposals.h"

#include <algorithm>
#include <utility>

#include "daemons/raft/member/membership_rules.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

using std::chrono::microseconds;

// An applier that has caught up does not wake Raft, so a throttled leader looks this often.
constexpr Duration kThrottlePollInterval = std::chrono::milliseconds(5);

}  // namespace

void Proposals::EnterTerm() {
  if (term_ == context_.core.term()) return;
  term_ = context_.core.term();
  writes_ = own_ = changes_ = {};
  batch_due_.reset();
  last_forward_.clear();
}

void Proposals::Propose(const Requester& requester, Term term, EntryKind kind,
                        std::string_view payload, uint64_t patience_us) {
  EnterTerm();
  if (term != term_) return;
  patience_us = std::min<uint64_t>(patience_us, context_.config.batch_delay_max / microseconds(1));
  Queue& queue = kind != EntryKind::kNormal ? changes_ : requester.session == 0 ? own_ : writes_;
  const bool batched = &queue == &writes_ && JoinsBatch(microseconds(patience_us));
  if (!batched && queue.held.empty() && Dispatch(requester, kind, payload, patience_us)) return;
  if (queue.held.size() >= (kind == EntryKind::kNormal ? kHeldProposalsMax : kHeldChangesMax) ||
      queue.bytes >= kHeldBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  queue.held.push_back(
      {requester, context_.now() + context_.config.RequestTimeout(), std::string(payload)});
  queue.bytes += payload.size();
}

// When any proposal of a batch is due, the whole batch goes at the end of the turn.
bool Proposals::JoinsBatch(Duration patience) {
  if (context_.core.leader() == nullptr) return false;
  const TimePoint due = last_batch_ + patience;
  if (due <= context_.now()) {
    batch_due_.reset();
  } else if (writes_.held.empty() || batch_due_) {
    batch_due_ = std::min(due, batch_due_.value_or(due));
  }
  return batch_due_.has_value();
}

void Proposals::On(MemberId from, const ForwardedProposal& forwarded) {
  EnterTerm();
  if (forwarded.term != term_ || context_.core.leader() == nullptr) return;
  const Requester requester{from, forwarded.session, forwarded.request};
  const std::pair sender(from, forwarded.incarnation);
  if (last_forward_.size() >= kForwardersMax && !last_forward_.contains(sender)) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  uint64_t& last = last_forward_[sender];
  if (forwarded.sequence <= last) return;
  last = forwarded.sequence;
  Propose(requester, forwarded.term, forwarded.kind, forwarded.payload, forwarded.patience_us);
}

void Proposals::Advance() {
  EnterTerm();
  throttle_.Advance();
  if (throttle_.on()) RefuseOverdue();
  if (batch_due_ && (context_.now() >= *batch_due_ || writes_.bytes >= kBatchBytesMax)) {
    batch_due_.reset();
  }
  Release(own_, EntryKind::kNormal);
  if (!batch_due_) Release(writes_, EntryKind::kNormal);
  Release(changes_, EntryKind::kMembership);
  if (std::exchange(appended_, false)) last_batch_ = context_.now();
}

TimePoint Proposals::NextDeadline() const {
  if (batch_due_) return *batch_due_;
  return throttle_.on() && !writes_.held.empty() ? context_.now() + kThrottlePollInterval
                                                 : TimePoint::max();
}

void Proposals::Release(Queue& queue, EntryKind kind) {
  for (; !queue.held.empty(); queue.held.pop_front()) {
    const Held& held = queue.held.front();
    if (context_.now() < held.expires && !Dispatch(held.requester, kind, held.payload, 0)) return;
    queue.bytes -= held.payload.size();
  }
}

// A write that is about to time out would be applied too late for its client. A refusal saves that
// work, and tells the client that the write had no effect.
void Proposals::RefuseOverdue() {
  const TimePoint soon = context_.now() + context_.config.election_timeout;
  for (; !writes_.held.empty() && writes_.held.front().expires <= soon; writes_.held.pop_front()) {
    context_.Refuse(writes_.held.front().requester, errors::kTooManyRequests);
    writes_.bytes -= writes_.held.front().payload.size();
  }
}

bool Proposals::Dispatch(const Requester& requester, EntryKind kind, std::string_view payload,
                         uint64_t patience_us) {
  Leader* const leader = context_.core.leader();
  if (leader == nullptr) {
    if (requester.member != context_.self() || requester.session == 0) return true;
    const MemberId to = context_.core.leader_id();
    if (to == kNoMember || !context_.network.HasRoom(to)) return false;
    context_.network.Send(to, ForwardedProposal{.term = term_,
                                                .kind = kind,
                                                .session = requester.session,
                                                .request = requester.request,
                                                .incarnation = incarnation_,
                                                .sequence = ++forwards_,
                                                .patience_us = patience_us,
                                                .payload = payload});
    return true;
  }
  if (kind == EntryKind::kNormal ? leader->transferee() != kNoMember
                                 : !leader->CanChangeMembership()) {
    return false;
  }
  if (kind == EntryKind::kNormal && requester.session != 0 && !throttle_.Admit()) return false;
  const Log& log = context_.log;
  if (!log.HasRoom() || log.last() - log.commit() >= kUncommittedMax ||
      log.sizes().Between(log.commit(), log.last()) >= kUncommittedBytesMax) {
    if (requester.session == 0) return false;  // The applier cannot be refused.
    context_.Refuse(requester, errors::kTooManyRequests);
  } else if (kind == EntryKind::kNormal) {
    leader->Propose(kind, payload, requester.member);
    appended_ = true;
  } else {
    AppendChange(*leader, requester, payload);
  }
  return true;
}

void Proposals::AppendChange(Leader& leader, const Requester& requester, std::string_view payload) {
  ipcpb::Admin admin;
  if (!ParseMessage(payload, admin)) {
    return context_.Refuse(requester, absl::InvalidArgumentError("malformed membership change"));
  }
  const ChangeRequest& request = admin.change_membership();
  const auto target = leader.followers().find(MemberId{request.member().id()});
  const absl::StatusOr<logpb::Membership> result = ApplyChange(
      context_.log.membership(), request,
      {.strict = context_.config.strict_reconfig_check,
       .max_learners = context_.config.max_learners,
       .learner_match = target == leader.followers().end() ? Index{0} : target->second.match,
       .leader_last = context_.log.commit()});
  if (!result.ok()) return context_.Refuse(requester, result.status());

  logpb::MembershipChange change;
  change.mutable_origin()->set_member(Raw(requester.member));
  change.mutable_origin()->set_session(requester.session);
  change.mutable_origin()->set_request(requester.request);
  change.set_kind(request.kind());
  change.set_member_id(request.member().id());
  *change.mutable_result() = *result;
  leader.Propose(EntryKind::kMembership, change.SerializeAsString(), requester.member);
  log::Info("proposed a change of membership",
            {{"kind", logpb::MembershipChange::Kind_Name(request.kind())},
             {"member-id", log::Hex(request.member().id())}});
}

}  // namespace bulkhead::raft
