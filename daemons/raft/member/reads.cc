#include "daemons/raft/member/reads.h"

#include <algorithm>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/api/errors.h"

namespace bulkhead::raft {

void Reads::LinearRead(const Requester& requester, bool urgent, std::string_view query) {
  Hold(urgent ? urgent_ : ordinary_, requester, Term{0}, query);
}

void Reads::LeaderCall(const Requester& requester, std::string_view query) {
  Core& core = context_.core;
  if (core.leader() != nullptr) {
    if (!call_unanswered_since_) call_unanswered_since_ = context_.now();
    return Hold(urgent_, requester, core.term(), query);
  }
  if (requester.member != core.self() || core.leader_id() == kNoMember) return;
  if (context_.network.IsEtcd(core.leader_id()))
    return Hold(urgent_, requester, Term{ipc::kCheckOnly}, query);
  context_.network.Send(core.leader_id(),
                        ForwardedCall{requester.session, requester.request, query});
}

void Reads::Hold(Queue& queue, const Requester& requester, Term call_term, std::string_view query) {
  if (queue.reads.size() >= kWaitingReadsMax || queue.bytes >= kWaitingReadBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  queue.reads.push_back({.requester = requester,
                         .ticket = context_.core.RequestRead(),
                         .call_term = call_term,
                         .expires = context_.now() + context_.config.RequestTimeout(),
                         .query = std::string(query)});
  queue.bytes += query.size();
}

void Reads::OnRoutedResult(const ipc::RoutedResult& result, std::string_view payload) {
  if (result.code == ipc::kCheckOnly) {
    return context_.network.Send(context_.core.leader_id(),
                                 ForwardedCall{result.session, result.request, payload});
  }
  call_unanswered_since_.reset();
  const Requester requester{MemberId{result.caller}, result.session, result.request};
  const absl::Status status = CheckWayBack(requester, payload.size());
  if (!status.ok()) return context_.Refuse(requester, status);
  context_.Answer(requester, result.code, payload);
}

// Large answers must not pile up ahead of entries and renewals, which share their way.
absl::Status Reads::CheckWayBack(const Requester& requester, size_t answer_bytes) const {
  if (answer_bytes <= kSmallAnswerBytesMax) return absl::OkStatus();
  bool congested = false;
  if (requester.member == context_.self()) {
    const auto front_end = context_.ports.front_ends.find(requester.session);
    congested = front_end != context_.ports.front_ends.end() &&
                front_end->second->Backlog() > kAnswerBacklogBytesMax;
  } else if (answer_bytes > kForwardedResultBytesMax) {
    return absl::ResourceExhaustedError(
        "bulkhead: the answer is too large to pass between members; ask the leader");
  } else {
    congested = !context_.network.HasRoom(requester.member);
  }
  return congested ? errors::kTooManyRequests.status() : absl::OkStatus();
}

void Reads::ProbeSilentApplier() {
  if (!call_unanswered_since_ ||
      context_.now() - *call_unanswered_since_ < context_.config.disk_stall_timeout / 4) {
    return;
  }
  call_unanswered_since_.reset();
  Leader* const leader = context_.core.leader();
  if (leader != nullptr && leader->transferee() == kNoMember &&
      applier_.wait().current == Duration::zero() && context_.log.commit() == context_.log.last()) {
    leader->Propose(EntryKind::kNormal, {}, context_.self());
  }
}

void Reads::SendWithEntries() {
  Grant(urgent_);
  Grant(ordinary_);
  for (;;) {
    Send(urgent_, kUrgentBacklogBytesMax, SIZE_MAX);
    run_bytes_ += Send(ordinary_, 0, kReadRunBytesMax - std::min(run_bytes_, kReadRunBytesMax));
    const bool run_ended = run_bytes_ >= kReadRunBytesMax;
    const Index last =
        run_ended ? urgent_.needed() : std::min(urgent_.needed(), ordinary_.needed());
    if (!applier_.SendEntries(last)) {
      // Entries keep their turn while the ring is full, and lose it if there are none to send.
      const bool ring_full = applier_.port() != nullptr && !applier_.port()->HasRoom();
      if (!run_ended || ring_full) return;
    }
    run_bytes_ = 0;
  }
}

void Reads::Grant(Queue& queue) const {
  const ReadGrant& grant = context_.core.read_grant();
  for (; queue.granted < queue.reads.size() && queue.reads[queue.granted].ticket <= grant.id;
       ++queue.granted) {
    queue.reads[queue.granted].index = grant.index;
  }
}

size_t Reads::Send(Queue& queue, size_t backlog_max, size_t bytes_max) {
  ipc::Port* const applier = applier_.port();
  size_t bytes = 0;
  for (; !queue.reads.empty(); queue.reads.pop_front()) {
    const Read& read = queue.reads.front();
    if (context_.now() < read.expires) {
      if (queue.needed() > applier_.sent() || applier == nullptr ||
          applier->Backlog() > backlog_max || bytes >= bytes_max) {
        break;
      }
      Route(read, *applier);
      bytes += sizeof(ipc::RoutedQuery) + read.query.size();
    }
    queue.bytes -= read.query.size();
    if (queue.granted > 0) --queue.granted;
  }
  return bytes;
}

void Reads::Route(const Read& read, ipc::Port& applier) {
  const bool call = read.call_term != Term{0};
  if (call && read.call_term != Term{ipc::kCheckOnly} &&
      (context_.core.leader() == nullptr || context_.core.term() != read.call_term))
    return;
  applier.Send(ipc::RoutedQuery{.session = read.requester.session,
                                .request = read.requester.request,
                                .caller = call ? Raw(read.requester.member) : 0,
                                .term = Raw(read.call_term)},
               {read.query});
}

}  // namespace bulkhead::raft
