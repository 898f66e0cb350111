#include "daemons/frontend/backend/requests.h"

#include <algorithm>
#include <vector>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

constexpr std::array<Route, 2> kLoggedRoutes = {Route::kPropose, Route::kMembership};
// Ordinary requests are held while a ring is full. Urgent requests are sent until this much is
// queued for the ring.
constexpr size_t kUrgentBacklogBytesMax = 8 << 20;
constexpr size_t kLightBytesMax = 4 << 10;
// What a queue of held requests sends before the next has its turn. Each sends at least one
// request.
constexpr size_t kShareBytes = 64 << 10;

absl::Status ShedError(Route route) { return route == Route::kPropose ? ShedWrite() : Shed(); }

absl::Status DivergedError(Route route, bool was_sent) {
  return IsLogged(route) && !was_sent ? errors::kDivergedWrite : errors::kDiverged;
}

}  // namespace

Request::~Request() { Abandon(); }

absl::Status Request::Start(Route route, uint32_t field, std::string_view message) {
  std::string envelope;
  envelope.reserve(wire::BytesSize(field, message.size()));
  wire::AppendBytes(envelope, field, message);
  return Start(route, std::move(envelope));
}

absl::Status Request::Start(Route route, std::string envelope) {
  CHECK(!active());
  route_ = route;
  envelope_ = std::move(envelope);
  return table_.Begin(*this);
}

void Request::Continue() {
  if (active() && table_.links_.applier != nullptr) table_.links_.applier->Send(ipc::Credit{id_});
}

void Request::Abandon() {
  if (!active()) return;
  if (answering_ && !RequestTable::EndsInDoubt(*this) && table_.links_.applier != nullptr)
    table_.links_.applier->Send(ipc::Cancel{id_});
  Admission::NoteAbandoned(*this, table_.loop_.now());
  table_.Drop(*this);
}

void Request::Adopt(const InDoubtProposal& proposal) {
  CHECK(!active());
  route_ = Route::kPropose;
  id_ = proposal.id;
  term_ = proposal.term;
  part_bytes_ = 0;
  answering_ = proposal.applied;
  adopted_ = true;
  table_.requests_.emplace(id_, this);
}

RequestTable::RequestTable(EventLoop& loop, const Config& config, const MemberState& member,
                           const Links& links, uint64_t session)
    : loop_(loop),
      config_(config),
      member_(member),
      links_(links),
      session_(session),
      admission_(config.max_inflight_bytes),
      deadline_timer_(loop, [this] { ExpireRequests(); }),
      leader_call_timer_(loop, [this] { RepeatSlowLeaderCalls(); }) {}

absl::Status RequestTable::Begin(Request& request) {
  if (member_.diverged() && !request.allowed_while_diverged_)
    return DivergedError(request.route_, /*was_sent=*/false);
  const auto verdict = admission_.Enter(request, request.envelope_.size(), loop_.now());
  if (verdict == Admission::Verdict::kShed) return ShedError(request.route_);
  request.meter_.Begin(request.route_, request.envelope_, loop_.now());
  request.id_ = ++last_id_;
  request.term_ = request.part_bytes_ = 0;
  request.answering_ = false;
  requests_.emplace(request.id_, &request);
  SetDeadline(request);
  if (verdict == Admission::Verdict::kWait) return absl::OkStatus();
  const bool is_next =
      request.urgent() || (held(request.route_).empty() && held_light(request.route_).empty());
  if (is_next && CanSend(request)) {
    Send(request);
  } else {
    Hold(request);
  }
  return absl::OkStatus();
}

void RequestTable::Hold(Request& request) {
  const ConnectionLoad* const load = request.load();
  const bool is_light =
      load != nullptr && load->open.requests == 1 && load->open.bytes <= kLightBytesMax;
  (is_light ? held_light(request.route_) : held(request.route_)).push_back(request);
  loop_.StayAwake();
}

void RequestTable::SetDeadline(Request& request) {
  // A local query waits for no other member, and may rightly be slow, as a defragmentation is.
  if (request.route_ == Route::kLocalQuery) return;
  request.deadline_ = loop_.now() + config_.RequestTimeout();
  by_deadline_.push_back(request);
  if (!deadline_timer_.running()) deadline_timer_.StartAt(request.deadline_);
}

void RequestTable::Forget(Request& request) {
  requests_.erase(std::exchange(request.id_, 0));
  request.queue_hook_.unlink();
  request.deadline_hook_.unlink();
  if (std::exchange(request.adopted_, false)) return;
  request.meter_.End(loop_.now());
  admission_.Leave(request);
  while (Ticket* next = admission_.Release(request)) Hold(static_cast<Request&>(*next));
}

// Once part of the response has come, the receiver knows the outcome, so there is no doubt.
bool RequestTable::EndsInDoubt(const Request& request) {
  return request.in_doubt_handler_ != nullptr && request.route_ == Route::kPropose &&
         request.term_ != 0 && request.part_bytes_ == 0;
}

void RequestTable::Drop(Request& request) {
  const InDoubtProposal proposal{request.id_, request.term_, request.result_gaps_,
                                 request.answering_};
  const bool ends_in_doubt = EndsInDoubt(request);
  Forget(request);
  if (ends_in_doubt) (*request.in_doubt_handler_)(proposal);
}

void RequestTable::Fail(Request& request, const Reply& reply) {
  request.meter_.OnFailure();
  Forget(request);
  Tell(request, reply);
}

void RequestTable::FailUnanswered(Request& request, const absl::Status& status) {
  request.meter_.OnFailure();
  Drop(request);
  Tell(request, {.status = status});
}

void RequestTable::Tell(Request& request, const Reply& reply) {
  const auto receiver = request.receiver_;  // It may destroy the request.
  receiver(reply);
}

bool RequestTable::HasWritesInFlight() {
  return !sent(Route::kPropose).empty() || !sent(Route::kMembership).empty();
}

bool RequestTable::HasQuickReadsInFlight() {
  return !std::ranges::all_of(sent(Route::kLinearRead), &Request::answering_) ||
         !std::ranges::all_of(sent(Route::kLocalQuery), &Request::answering_);
}

bool RequestTable::IsAnswering(uint64_t first, uint64_t last) const {
  return std::ranges::any_of(
      answering_, [&](const Request& each) { return each.id_ >= first && each.id_ <= last; });
}

bool RequestTable::CanSend(const Request& request) const {
  if (hold_back_ != HoldBack::kNothing) {
    const Route route = request.route_;
    if (IsLogged(route)) return false;
    const bool is_read = route == Route::kLinearRead || route == Route::kLocalQuery;
    if (is_read && hold_back_ == HoldBack::kWritesAndReads) return false;
  }
  const size_t backlog_max = request.urgent() ? kUrgentBacklogBytesMax : 0;
  if (request.route_ == Route::kLocalQuery)
    return member_.applier_ready() && links_.applier->Backlog() <= backlog_max;
  if (!member_.raft_ready() || links_.raft->Backlog() > backlog_max) return false;
  switch (request.route_) {
    case Route::kPropose:
    case Route::kMembership:
      return member_.role().leader != 0 && member_.applier_ready() &&
             member_.store().applied_term <= member_.role().term;
    case Route::kLinearRead:
      return member_.applier_ready();
    case Route::kLeaderCall:
      return member_.role().leader != 0;
    default:
      return true;
  }
}

void RequestTable::Send(Request& request) {
  const uint64_t id = request.id_;
  const std::string_view envelope = request.envelope_;
  sent(request.route_).push_back(request);
  request.meter_.OnSent(loop_.now());
  switch (request.route_) {
    case Route::kPropose: {
      logpb::Origin origin;
      origin.set_member(member_.role().member_id);
      origin.set_session(session_);
      origin.set_request(id);
      origin_.clear();
      wire::AppendPrefix(origin_, etcdserverpb::InternalRaftRequest::kOriginFieldNumber,
                         origin.ByteSizeLong());
      CHECK(origin.AppendToString(&origin_));
      request.term_ = member_.role().term;
      request.result_gaps_ = result_gaps_;
      return links_.raft->Send(ipc::Propose{id, member_.role().term}, {envelope, origin_});
    }
    case Route::kMembership:
    case Route::kAdmin:
      request.term_ = member_.role().term;
      return links_.raft->Send(ipc::Admin{id, member_.role().term}, {envelope});
    case Route::kLinearRead:
      return links_.raft->Send(ipc::LinearRead{id, request.urgent()}, {envelope});
    case Route::kLeaderCall:
      if (!leader_call_timer_.running())
        leader_call_timer_.StartAfter(config_.election_timeout / 2);
      return links_.raft->Send(ipc::LeaderCall{id}, {envelope});
    case Route::kLocalQuery:
      return links_.applier->Send(ipc::LocalQuery{id}, {envelope});
  }
}

// Each attempt gets a new id, so that a late reply to an earlier attempt is ignored.
void RequestTable::Renumber(Request& request) {
  requests_.erase(request.id_);
  request.id_ = ++last_id_;
  requests_.emplace(request.id_, &request);
}

void RequestTable::SendAgain(Route route) {
  for (Request& request : sent(route)) {
    if (std::exchange(request.answering_, false)) {
      if (links_.applier != nullptr) links_.applier->Send(ipc::Cancel{request.id_});
      SetDeadline(request);
    }
    Renumber(request);
  }
  held(route).splice(held(route).begin(), sent(route));
}

bool RequestTable::SendShare(Queue& queue) {
  size_t bytes = 0;
  while (bytes < kShareBytes && !queue.empty() && CanSend(queue.front())) {
    Request& request = queue.front();
    queue.pop_front();
    bytes += sizeof(ipc::Propose) + request.envelope_.size();
    Send(request);
  }
  return bytes != 0;
}

// The queues share a ring, so one that always went first could keep it full for ever.
void RequestTable::OnTurnEnd() {
  for (size_t index = next_held_, idle = 0; idle < held_.size();) {
    Queue& queue = held_[index];
    index = (index + 1) % held_.size();
    ++idle;
    if (queue.empty() || !SendShare(queue)) continue;
    next_held_ = index;
    idle = 0;
  }
}

// A leader call may be dropped without notice. A busy member always has some in flight, so they are
// repeated only once the oldest has waited for half an election timeout.
void RequestTable::RepeatSlowLeaderCalls() {
  Queue& calls = sent(Route::kLeaderCall);
  const TimePoint old = loop_.now() + config_.RequestTimeout() - config_.election_timeout / 2;
  if (calls.empty()) return;
  leader_call_timer_.StartAfter(config_.election_timeout / 2);
  if (calls.front().deadline_ <= old)
    held(Route::kLeaderCall).splice(held(Route::kLeaderCall).begin(), calls);
}

void RequestTable::OnRaftDown() {
  SendAgain(Route::kLinearRead);
  SendAgain(Route::kLeaderCall);
  SendAgain(Route::kAdmin);
}

void RequestTable::OnApplierDown() {
  SendAgain(Route::kLinearRead);
  SendAgain(Route::kLeaderCall);
  SendAgain(Route::kLocalQuery);
  GiveUpRetrying();
  while (!answering_.empty()) FailUnanswered(answering_.front(), errors::kTimeout);
}

void RequestTable::OnResult(const ipc::Peer& from, const ipc::Result& result,
                            std::string_view payload) {
  const bool is_piece = result.kind == ipc::Result::kMessage || result.kind == ipc::Result::kPart;
  const auto found = requests_.find(result.request);
  if (found == requests_.end()) {
    if ((is_piece || result.kind == ipc::Result::kUnderWay) && links_.applier != nullptr)
      links_.applier->Send(ipc::Cancel{result.request});
    return;
  }
  Request& request = *found->second;
  request.meter_.OnResult(result, loop_.now());
  if (result.kind == ipc::Result::kError) {
    Reply reply = ReadError(result, payload);
    // Overload becomes an error on which clients retry. But the applier answers a proposal only
    // once it is in the log, and a client must never be told to repeat such a write.
    const bool is_applied =
        from.component != ipc::Component::kRaft && request.route_ == Route::kPropose;
    if (reply.cause == Cause::kOverloaded && !is_applied) reply.status = ShedError(request.route_);
    return Fail(request, reply);
  }
  if (result.kind == ipc::Result::kUnderWay) {
    // The deadline covers only the wait for the cluster. A large scan may take as long as its
    // client allows.
    request.answering_ = true;
    return request.deadline_hook_.unlink();
  }
  if (result.kind == ipc::Result::kPart) request.part_bytes_ += payload.size();
  const bool is_last = result.kind == ipc::Result::kResponse ||
                       (result.kind == ipc::Result::kPart && request.part_bytes_ >= result.size);
  if (is_last) {
    Forget(request);
  } else {
    // The rest of the answer goes at the client's pace, so the request can be neither repeated nor
    // timed out.
    request.answering_ = true;
    request.deadline_hook_.unlink();
    request.queue_hook_.unlink();
    answering_.push_back(request);
    if (!is_piece) return;
  }
  const auto receiver = request.receiver_;
  receiver({.kind = result.kind, .bytes = payload, .whole_size = result.size, .is_last = is_last});
}

void RequestTable::OnResultsSkipped() {
  GiveUpRetrying();
  // Answers to reads may have been skipped too, and a local query has no deadline to end it.
  SendAgain(Route::kLocalQuery);
  SendAgain(Route::kLinearRead);
}

// A proposal can only become an entry of the term that it was sent in. Every entry of an earlier
// term than `term` has been applied and answered, so an unanswered proposal of such a term is in no
// log, and sending it again cannot apply it twice.
void RequestTable::OnTermApplied(uint64_t term) {
  for (const Route route : kLoggedRoutes) {
    Queue lost;
    while (!sent(route).empty() && sent(route).front().term_ < term) {
      Request& request = sent(route).front();
      request.term_ = 0;
      Renumber(request);
      sent(route).pop_front();
      lost.push_back(request);
    }
    held(route).splice(held(route).begin(), lost);
  }
}

void RequestTable::OnDiverged() {
  std::vector<uint64_t> ids;
  for (const auto& [id, request] : requests_) {
    if (!request->allowed_while_diverged_) ids.push_back(id);
  }
  std::ranges::sort(ids);
  for (const uint64_t id : ids) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) continue;  // An earlier request's receiver abandoned it.
    Request& request = *found->second;
    if (request.answering_ && !EndsInDoubt(request)) links_.applier->Send(ipc::Cancel{id});
    FailUnanswered(request, DivergedError(request.route_, /*was_sent=*/request.term_ != 0));
  }
}

// Results may have been missed, so the lack of a result no longer proves that a proposal was lost.
// Unless it is idempotent, a proposal in flight is never sent again: it gets its result if that
// comes, or else times out.
void RequestTable::GiveUpRetrying() {
  ++result_gaps_;
  for (const Route route : kLoggedRoutes) {
    sent(route).remove_if([](const Request& request) { return !request.idempotent_; });
    SendAgain(route);
  }
}

void RequestTable::ExpireRequests() {
  while (!by_deadline_.empty() && by_deadline_.front().deadline_ <= loop_.now()) {
    Request& request = by_deadline_.front();
    errors::Error error = errors::kTimeout;
    // Clients repeat a write after DEADLINE_EXCEEDED, so only a write that is in no log may get it.
    if (request.route_ == Route::kPropose && request.term_ == 0) error = errors::kDeadlineExceeded;
    if (request.route_ == Route::kLeaderCall && member_.role().leader == 0)
      error = errors::kNoLeader;
    if (request.route_ == Route::kAdmin) error = errors::kTransferTimeout;
    FailUnanswered(request, error);
  }
  if (!by_deadline_.empty()) deadline_timer_.StartAt(by_deadline_.front().deadline_);
}

}  // namespace bulkhead::frontend
