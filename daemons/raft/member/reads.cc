#include "daemons/raft/member/reads.h"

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
  call_unanswered_since_.reset();
  context_.Answer({MemberId{result.caller}, result.session, result.request}, result.code, payload);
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

void Reads::Send() {
  Send(urgent_, kUrgentBacklogBytesMax);
  Send(ordinary_, 0);
}

void Reads::Send(Queue& queue, size_t backlog_max) {
  const ReadGrant& grant = context_.core.read_grant();
  for (; queue.granted < queue.reads.size() && queue.reads[queue.granted].ticket <= grant.id;
       ++queue.granted) {
    queue.reads[queue.granted].index = grant.index;
  }
  ipc::Port* const applier = applier_.port();
  for (; !queue.reads.empty(); queue.reads.pop_front()) {
    const Read& read = queue.reads.front();
    if (context_.now() < read.expires) {
      if (queue.granted == 0 || applier == nullptr || read.index > applier_.sent() ||
          applier->Backlog() > backlog_max) {
        return;
      }
      Route(read, *applier);
    }
    queue.bytes -= read.query.size();
    if (queue.granted > 0) --queue.granted;
  }
}

void Reads::Route(const Read& read, ipc::Port& applier) {
  const bool call = read.call_term != Term{0};
  if (call && (context_.core.leader() == nullptr || context_.core.term() != read.call_term)) return;
  applier.Send(ipc::RoutedQuery{.session = read.requester.session,
                                .request = read.requester.request,
                                .caller = call ? Raw(read.requester.member) : 0,
                                .term = Raw(read.call_term)},
               {read.query});
}

}  // namespace bulkhead::raft
