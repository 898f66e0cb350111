#include "daemons/raft/reads.h"

#include "shared/api/errors.h"

namespace bulkhead::raft {

void Reads::LinearRead(const Requester& requester, std::string_view query) {
  Hold(requester, 0, query);
}

void Reads::LeaderCall(const Requester& requester, std::string_view query) {
  Core& core = context_.core;
  if (core.leader() != nullptr) {
    if (!call_unanswered_since_) call_unanswered_since_ = context_.now();
    return Hold(requester, core.term(), query);
  }
  if (requester.member != core.self() || core.leader_id() == 0) return;
  context_.network.Send(core.leader_id(), {.kind = Kind::kLeaderCall,
                                           .id = requester.request,
                                           .session = requester.session,
                                           .data = query});
}

void Reads::Hold(const Requester& requester, Term call_term, std::string_view query) {
  if (reads_.size() >= kWaitingReadsMax || bytes_ >= kWaitingReadBytesMax) {
    return context_.Refuse(requester, errors::kTooManyRequests);
  }
  reads_.push_back({.requester = requester,
                    .ticket = context_.core.RequestRead(),
                    .call_term = call_term,
                    .expires = context_.now() + context_.config.RequestTimeout(),
                    .query = std::string(query)});
  bytes_ += query.size();
}

void Reads::OnRoutedResult(const ipc::RoutedResult& result, std::string_view payload) {
  call_unanswered_since_.reset();
  context_.Answer({result.caller, result.session, result.request}, result.code, payload);
}

void Reads::ProbeSilentApplier() {
  if (!call_unanswered_since_ ||
      context_.now() - *call_unanswered_since_ < context_.config.disk_stall_timeout / 4) {
    return;
  }
  call_unanswered_since_.reset();
  Leader* const leader = context_.core.leader();
  if (leader != nullptr && leader->transferee() == 0 &&
      applier_.wait().current == Duration::zero() && context_.log.commit() == context_.log.last()) {
    leader->Propose(EntryKind::kNormal, {}, context_.self());
  }
}

void Reads::Send() {
  const ReadGrant& grant = context_.core.read_grant();
  for (; granted_ < reads_.size() && reads_[granted_].ticket <= grant.id; ++granted_) {
    reads_[granted_].index = grant.index;
  }
  ipc::Port* const applier = applier_.port();
  for (; !reads_.empty(); reads_.pop_front()) {
    const Read& read = reads_.front();
    if (context_.now() < read.expires) {
      if (granted_ == 0 || applier == nullptr || read.index > applier_.sent() ||
          !applier->HasRoom()) {
        return;
      }
      Route(read, *applier);
    }
    bytes_ -= read.query.size();
    if (granted_ > 0) --granted_;
  }
}

void Reads::Route(const Read& read, ipc::Port& applier) {
  const bool call = read.call_term != 0;
  if (call && (context_.core.leader() == nullptr || context_.core.term() != read.call_term)) return;
  applier.Send(ipc::RoutedQuery{.session = read.requester.session,
                                .request = read.requester.request,
                                .caller = call ? read.requester.member : 0,
                                .term = read.call_term},
               {read.query});
}

}  // namespace bulkhead::raft
