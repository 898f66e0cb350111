#include "daemons/raft/member/proposals.h"

#include <algorithm>
#include <utility>

#include "daemons/raft/member/membership_rules.h"
#include "shared/api/errors.h"
#include "shared/base/log.h"

namespace bulkhead::raft {

using std::chrono::microseconds;

void Proposals::EnterTerm() {
  if (term_ == context_.core.term()) return;
  term_ = context_.core.term();
  held_.clear();
  changes_.clear();
  held_bytes_ = 0;
  batch_due_.reset();
  last_forward_.clear();
}

void Proposals::Propose(const Requester& requester, Term term, EntryKind kind,
                        std::string_view payload, uint64_t patience_us) {
  EnterTerm();
  if (term != term_) return;
  patience_us = std::min<uint64_t>(patience_us, context_.config.batch_delay_max / microseconds(1));
  const bool batched = kind == EntryKind::kNormal && JoinsBatch(microseconds(patience_us));
  std::deque<Held>& queue = QueueFor(kind);
  if (!batched && queue.empty() && Dispatch(requester, kind, payload, patience_us)) return;
  if (queue.size() >= (kind == EntryKind::kNormal ? kHeldProposalsMax : kHeldChangesMax) ||
      held_bytes_ >= kHeldBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  queue.push_back(
      {requester, context_.now() + context_.config.RequestTimeout(), std::string(payload)});
  held_bytes_ += payload.size();
}

// One that is due takes the others with it, at the end of the turn.
bool Proposals::JoinsBatch(Duration patience) {
  if (context_.core.leader() == nullptr) return false;
  const TimePoint due = last_batch_ + patience;
  if (due <= context_.now()) {
    batch_due_.reset();
  } else if (held_.empty() || batch_due_) {
    batch_due_ = std::min(due, batch_due_.value_or(due));
  }
  return batch_due_.has_value();
}

void Proposals::OnForward(Id from, const Message& message) {
  EnterTerm();
  if (message.term != term_ || context_.core.leader() == nullptr) return;
  const Requester requester{from, message.session, message.id};
  const std::pair sender(from, message.hint);
  if (last_forward_.size() >= kForwardersMax && !last_forward_.contains(sender)) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  uint64_t& last = last_forward_[sender];
  if (message.sequence <= last) return;
  last = message.sequence;
  Propose(requester, message.term,
          message.kind == Kind::kPropose ? EntryKind::kNormal : EntryKind::kMembership,
          message.data, message.index);
}

void Proposals::Advance() {
  EnterTerm();
  if (batch_due_ && (context_.now() >= *batch_due_ || held_bytes_ >= kBatchBytesMax)) {
    batch_due_.reset();
  }
  if (!batch_due_) Release(EntryKind::kNormal);
  Release(EntryKind::kMembership);
  if (std::exchange(appended_, false)) last_batch_ = context_.now();
}

void Proposals::Release(EntryKind kind) {
  for (std::deque<Held>& queue = QueueFor(kind); !queue.empty(); queue.pop_front()) {
    const Held& held = queue.front();
    if (context_.now() < held.expires && !Dispatch(held.requester, kind, held.payload, 0)) return;
    held_bytes_ -= held.payload.size();
  }
}

bool Proposals::Dispatch(const Requester& requester, EntryKind kind, std::string_view payload,
                         uint64_t patience_us) {
  Leader* const leader = context_.core.leader();
  if (leader == nullptr) {
    if (requester.member != context_.self() || requester.session == 0) return true;
    const Id to = context_.core.leader_id();
    if (to == 0 || !context_.network.HasRoom(to)) return false;
    context_.network.Send(
        to, {.kind = kind == EntryKind::kNormal ? Kind::kPropose : Kind::kChangeMembership,
             .term = term_,
             .index = patience_us,
             .hint = incarnation_,
             .id = requester.request,
             .session = requester.session,
             .sequence = ++forwards_,
             .data = payload});
    return true;
  }
  if (kind == EntryKind::kNormal ? leader->transferee() != 0 : !leader->CanChangeMembership()) {
    return false;
  }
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
  if (!admin.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
    return context_.Refuse(requester, absl::InvalidArgumentError("malformed membership change"));
  }
  const ChangeRequest& request = admin.change_membership();
  const auto target = leader.followers().find(request.member().id());
  const absl::StatusOr<logpb::Membership> result =
      ApplyChange(context_.log.membership(), request,
                  {.strict = context_.config.strict_reconfig_check,
                   .max_learners = context_.config.max_learners,
                   .learner_match = target == leader.followers().end() ? 0 : target->second.match,
                   .leader_last = context_.log.commit()});
  if (!result.ok()) return context_.Refuse(requester, result.status());

  logpb::MembershipChange change;
  change.mutable_origin()->set_member(requester.member);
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
