#include "daemons/raft/member/proposals.h"

#include <algorithm>
#include <utility>

#include "daemons/raft/member/changes.h"
#include "daemons/raft/protocol/etcd_proposals.h"
#include "shared/api/errors.h"
#include "shared/etcd_files/entries.h"

namespace bulkhead::raft {
namespace {

// An applier that has caught up does not wake Raft, so a throttled leader looks this often.
constexpr Duration kThrottlePollInterval = std::chrono::milliseconds(5);

}  // namespace

void Proposals::EnterTerm() {
  if (term_ == context_.core.term()) return;
  term_ = context_.core.term();
  writes_ = own_ = changes_ = {};
  last_forward_.clear();
}

void Proposals::Propose(const Requester& requester, Term term, EntryKind kind,
                        std::string_view payload) {
  EnterTerm();
  if (term != term_) return;
  const logpb::EtcdMode* const mode = context_.etcd_mode();
  if (mode == nullptr || kind != EntryKind::kNormal) return Enqueue(requester, kind, payload);
  if (requester.member != context_.self()) {
    // A member that began outside etcd mode is in it only once it has caught up.
    return etcd_files::HasEtcdForm(payload)
               ? Enqueue(requester, kind, payload)
               : context_.Refuse(
                     requester,
                     absl::UnavailableError(
                         "bulkhead: the leader is in etcd mode, and this member is not"));
  }
  const auto entries = InEtcdForm(payload, *mode);
  if (!entries.ok()) return context_.Refuse(requester, entries.status());
  for (const std::string& entry : *entries) Enqueue(requester, kind, entry);
}

void Proposals::Enqueue(const Requester& requester, EntryKind kind, std::string_view payload) {
  Queue& queue = kind != EntryKind::kNormal ? changes_ : requester.session == 0 ? own_ : writes_;
  if (queue.held.empty() && Dispatch(requester, kind, payload)) return;
  if (queue.held.size() >= (kind == EntryKind::kNormal ? kHeldProposalsMax : kHeldChangesMax) ||
      queue.bytes >= kHeldBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  queue.held.push_back(
      {requester, context_.now() + context_.config.RequestTimeout(), std::string(payload)});
  queue.bytes += payload.size();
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
  Propose(requester, forwarded.term, forwarded.kind, forwarded.payload);
}

void Proposals::Advance() {
  EnterTerm();
  throttle_.Advance();
  if (throttle_.on()) RefuseOverdue();
  Release(own_, EntryKind::kNormal);
  Release(writes_, EntryKind::kNormal);
  Release(changes_, EntryKind::kMembership);
}

TimePoint Proposals::NextDeadline() const {
  return throttle_.on() && !writes_.held.empty() ? context_.now() + kThrottlePollInterval
                                                 : TimePoint::max();
}

void Proposals::Release(Queue& queue, EntryKind kind) {
  for (; !queue.held.empty(); queue.held.pop_front()) {
    const Held& held = queue.held.front();
    if (context_.now() < held.expires && !Dispatch(held.requester, kind, held.payload)) return;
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

bool Proposals::Forward(const Requester& requester, EntryKind kind, std::string_view payload) {
  if (requester.member != context_.self() || requester.session == 0) return true;
  const MemberId to = context_.core.leader_id();
  if (to == kNoMember || !context_.network.HasRoom(to)) return false;
  absl::StatusOr<std::string> checked;
  if (kind != EntryKind::kNormal && context_.network.IsEtcd(to)) {
    checked = ChangeForEtcdLeader(context_, requester, payload);
    if (!checked.ok()) {
      context_.Refuse(requester, checked.status());
      return true;
    }
    payload = *checked;
  }
  context_.network.Send(to, ForwardedProposal{.term = term_,
                                              .kind = kind,
                                              .session = requester.session,
                                              .request = requester.request,
                                              .incarnation = incarnation_,
                                              .sequence = ++forwards_,
                                              .payload = payload});
  return true;
}

bool Proposals::Dispatch(const Requester& requester, EntryKind kind, std::string_view payload) {
  Leader* const leader = context_.core.leader();
  if (leader == nullptr) return Forward(requester, kind, payload);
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
  } else {
    AppendChange(*leader, requester, payload);
  }
  return true;
}

void Proposals::AppendChange(Leader& leader, const Requester& requester, std::string_view payload) {
  const absl::StatusOr<etcd_files::OurEntry> entry =
      EntryOfChange(context_, leader, requester, payload);
  if (!entry.ok()) return context_.Refuse(requester, entry.status());
  leader.Propose(entry->is_membership ? EntryKind::kMembership : EntryKind::kNormal, entry->payload,
                 requester.member);
}

}  // namespace bulkhead::raft
