#include "daemons/frontend/backend/requests.h"

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

constexpr std::array<Route, 2> kLoggedRoutes = {Route::kPropose, Route::kMembership};
// Urgent requests go ahead though a ring is full, until this much waits for room in it.
constexpr size_t kUrgentBacklogBytesMax = 8 << 20;
// Each waiter reads its whole queue, so it costs far more than its one watcher.
constexpr size_t kWatchersPerWaiter = 100;
constexpr size_t kWaitersMin = 16;

absl::Status ShedError(Route route) { return route == Route::kPropose ? ShedWrite() : Shed(); }

absl::Status DivergedError(Route route, bool was_sent) {
  const bool is_logged = route == Route::kPropose || route == Route::kMembership;
  return is_logged && !was_sent ? errors::kDivergedWrite : errors::kDiverged;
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
  return backend_.Begin(*this);
}

void Request::Continue() {
  if (active() && backend_.applier_ != nullptr) backend_.applier_->Send(ipc::Credit{id_});
}

void Request::Abandon() {
  if (!active()) return;
  if (answering_ && !Backend::EndsInDoubt(*this) && backend_.applier_ != nullptr)
    backend_.applier_->Send(ipc::Cancel{id_});
  Admission::NoteAbandoned(*this, backend_.loop_.now());
  backend_.Drop(*this);
}

void Request::Adopt(const InDoubtProposal& proposal) {
  CHECK(!active());
  route_ = Route::kPropose;
  id_ = proposal.id;
  term_ = proposal.term;
  part_bytes_ = 0;
  answering_ = proposal.applied;
  adopted_ = true;
  backend_.requests_.emplace(id_, this);
}

Backend::Backend(EventLoop& loop, const Config& config, uint64_t session)
    : loop_(loop),
      config_(config),
      session_(session),
      admission_(config.max_inflight_bytes),
      pacer_(config.batch_delay_max),
      watchers_{config.max_watchers},
      waiters_{std::max<size_t>(config.max_watchers / kWatchersPerWaiter, kWaitersMin)},
      deadline_timer_(loop, [this] { ExpireRequests(); }),
      leader_call_timer_(loop, [this] {
        // Only those that have waited a while: a busy member always has some in flight.
        Queue& calls = sent(Route::kLeaderCall);
        const TimePoint old = loop_.now() + config_.RequestTimeout() - config_.election_timeout / 2;
        if (calls.empty()) return;
        leader_call_timer_.StartAfter(config_.election_timeout / 2);
        if (calls.front().deadline_ <= old)
          held(Route::kLeaderCall).splice(held(Route::kLeaderCall).begin(), calls);
      }) {}

void Backend::FillHeader(etcdserverpb::ResponseHeader& header) const {
  header.set_cluster_id(role_.cluster_id);
  header.set_member_id(role_.member_id);
  header.set_raft_term(role_.term);
}

bool Backend::IsCutOff() const {
  return role_.leader == 0 && holding_ == Holding::kNothing &&
         loop_.now() - leader_lost_at_ >= config_.election_timeout;
}

void Backend::SetLeader(uint64_t leader) {
  if (leader == 0 && role_.leader != 0) leader_lost_at_ = loop_.now();
  role_.leader = leader;
}

absl::Status Backend::Begin(Request& request) {
  if (diverged() && !request.allowed_while_diverged_)
    return DivergedError(request.route_, /*was_sent=*/false);
  const auto verdict = admission_.Enter(request, request.envelope_.size(), loop_.now());
  if (verdict == Admission::Verdict::kShed) return ShedError(request.route_);
  if (ConnectionLoad* const load = request.load())
    pacer_.OnRequest(load->pace, load->open.requests, loop_.now());
  request.meter_.Begin(request.route_, request.envelope_, loop_.now());
  request.id_ = ++last_id_;
  request.term_ = request.part_bytes_ = 0;
  request.answering_ = false;
  requests_.emplace(request.id_, &request);
  SetDeadline(request);
  if (verdict == Admission::Verdict::kWait) return absl::OkStatus();
  const bool is_next = request.urgent() || held(request.route_).empty();
  is_next&& CanSend(request) ? Send(request) : Hold(request);
  return absl::OkStatus();
}

void Backend::Hold(Request& request) {
  held(request.route_).push_back(request);
  loop_.StayAwake();
}

void Backend::SetDeadline(Request& request) {
  // A local query waits for no other member, and may rightly be slow, as a defragmentation is.
  if (request.route_ == Route::kLocalQuery) return;
  request.deadline_ = loop_.now() + config_.RequestTimeout();
  by_deadline_.push_back(request);
  if (!deadline_timer_.running()) deadline_timer_.StartAt(request.deadline_);
}

void Backend::Forget(Request& request) {
  requests_.erase(std::exchange(request.id_, 0));
  request.queue_hook_.unlink();
  request.deadline_hook_.unlink();
  if (std::exchange(request.adopted_, false)) return;
  request.meter_.End(loop_.now());
  admission_.Leave(request);
  while (Ticket* next = admission_.Release(request)) Hold(static_cast<Request&>(*next));
}

// Once a part has come, the receiver knows the outcome.
bool Backend::EndsInDoubt(const Request& request) {
  return request.in_doubt_handler_ != nullptr && request.route_ == Route::kPropose &&
         request.term_ != 0 && request.part_bytes_ == 0;
}

void Backend::Drop(Request& request) {
  const InDoubtProposal proposal{request.id_, request.term_, request.result_gaps_,
                                 request.answering_};
  const bool ends_in_doubt = EndsInDoubt(request);
  Forget(request);
  if (ends_in_doubt) (*request.in_doubt_handler_)(proposal);
}

void Backend::Fail(Request& request, const absl::Status& status) {
  request.meter_.OnFailure();
  Forget(request);
  Tell(request, status);
}

void Backend::FailUnanswered(Request& request, const absl::Status& status) {
  request.meter_.OnFailure();
  Drop(request);
  Tell(request, status);
}

void Backend::Tell(Request& request, const absl::Status& status) {
  const auto receiver = request.receiver_;  // It may destroy the request.
  receiver({.status = status});
}

bool Backend::HasWritesInFlight() {
  return !sent(Route::kPropose).empty() || !sent(Route::kMembership).empty();
}

bool Backend::HasQuickReadsInFlight() {
  return !std::ranges::all_of(sent(Route::kLinearRead), &Request::answering_) ||
         !std::ranges::all_of(sent(Route::kLocalQuery), &Request::answering_);
}

bool Backend::IsAnswering(uint64_t first, uint64_t last) const {
  return std::ranges::any_of(
      answering_, [&](const Request& each) { return each.id_ >= first && each.id_ <= last; });
}

bool Backend::CanSend(const Request& request) const {
  if (holding_ >= Holding::kWrites) {
    const Route route = request.route_;
    if (route == Route::kPropose || route == Route::kMembership) return false;
    const bool is_read = route == Route::kLinearRead || route == Route::kLocalQuery;
    if (is_read && holding_ == Holding::kWritesAndReads) return false;
  }
  const size_t backlog_max = request.urgent() ? kUrgentBacklogBytesMax : 0;
  if (request.route_ == Route::kLocalQuery)
    return applier_spoke_ && applier_->Backlog() <= backlog_max;
  if (!raft_spoke_ || raft_->Backlog() > backlog_max) return false;
  switch (request.route_) {
    case Route::kPropose:
    case Route::kMembership:
      return role_.leader != 0 && applier_spoke_ && store_.applied_term <= role_.term;
    case Route::kLinearRead:
      return applier_spoke_;
    case Route::kLeaderCall:
      return role_.leader != 0;
    default:
      return true;
  }
}

void Backend::Send(Request& request) {
  const uint64_t id = request.id_;
  const std::string_view envelope = request.envelope_;
  sent(request.route_).push_back(request);
  switch (request.route_) {
    case Route::kPropose: {
      logpb::Origin origin;
      origin.set_member(role_.member_id);
      origin.set_session(session_);
      origin.set_request(id);
      origin_.clear();
      wire::AppendPrefix(origin_, etcdserverpb::InternalRaftRequest::kOriginFieldNumber,
                         origin.ByteSizeLong());
      origin.AppendToString(&origin_);
      request.term_ = role_.term;
      request.result_gaps_ = result_gaps_;
      const uint64_t patience_us = pacer_.DelayAt(loop_.now()) / std::chrono::microseconds(1);
      return raft_->Send(ipc::Propose{id, role_.term, patience_us}, {envelope, origin_});
    }
    case Route::kMembership:
    case Route::kAdmin:
      request.term_ = role_.term;
      return raft_->Send(ipc::Admin{id, role_.term}, {envelope});
    case Route::kLinearRead:
      return raft_->Send(ipc::LinearRead{id, request.urgent()}, {envelope});
    case Route::kLeaderCall:
      if (!leader_call_timer_.running())
        leader_call_timer_.StartAfter(config_.election_timeout / 2);
      return raft_->Send(ipc::LeaderCall{id}, {envelope});
    case Route::kLocalQuery:
      return applier_->Send(ipc::LocalQuery{id}, {envelope});
  }
}

// Each attempt has an id of its own, so that neither a part of an earlier one's answer nor its late
// refusal can be taken for this one's.
void Backend::Renumber(Request& request) {
  requests_.erase(request.id_);
  request.id_ = ++last_id_;
  requests_.emplace(request.id_, &request);
}

void Backend::SendAgain(Route route) {
  for (Request& request : sent(route)) {
    if (std::exchange(request.answering_, false)) {
      if (applier_ != nullptr) applier_->Send(ipc::Cancel{request.id_});
      SetDeadline(request);
    }
    Renumber(request);
  }
  held(route).splice(held(route).begin(), sent(route));
}

void Backend::OnTurnEnd() {
  for (Queue& queue : held_) {
    while (!queue.empty() && CanSend(queue.front())) {
      Request& request = queue.front();
      queue.pop_front();
      Send(request);
    }
  }
  loop_.Nap(pacer_.DelayAt(loop_.now()));
}

void Backend::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (peer.component == ipc::Component::kRaft) {
    raft_ = &port;
    return;
  }
  applier_ = &port;
  port.Send(ipc::Hello{revision_seen_});
  if (event_sink_ != nullptr) event_sink_->OnNewApplier();
  if (waiter_sink_ != nullptr) waiter_sink_->OnNewApplier();
}

void Backend::OnDetach(const ipc::Peer& peer) {
  SendAgain(Route::kLinearRead);
  SendAgain(Route::kLeaderCall);
  if (peer.component == ipc::Component::kRaft) {
    raft_ = nullptr;
    raft_spoke_ = false;
    SetLeader(0);
    SendAgain(Route::kAdmin);
    return;
  }
  applier_ = nullptr;
  applier_spoke_ = false;
  SendAgain(Route::kLocalQuery);
  GiveUpRetrying();
  while (!answering_.empty()) FailUnanswered(answering_.front(), errors::kTimeout);
}

void Backend::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  switch (message.type) {
    case ipc::Type::kResult:
      return OnResult(peer, message.As<ipc::Result>(), message.payload);
    case ipc::Type::kRole:
      return OnRole(message.As<ipc::Role>());
    case ipc::Type::kStoreStatus:
      return OnStoreStatus(message.As<ipc::StoreStatus>());
    case ipc::Type::kWatchMark: {
      const auto mark = message.As<ipc::WatchMark>();
      revision_seen_ = std::max(revision_seen_, mark.revision);
      return event_sink_->OnMark(mark);
    }
    case ipc::Type::kEvents: {
      const auto range = message.As<ipc::Events>();
      revision_seen_ = std::max(revision_seen_, range.last_revision);
      return event_sink_->OnEvents(range, message.payload);
    }
    case ipc::Type::kWaiterKey:
      return waiter_sink_->OnInheritedKey(message.As<ipc::WaiterKey>(), message.payload);
    case ipc::Type::kReadRights:
      return event_sink_->OnReadRights(message.As<ipc::ReadRights>(), message.payload);
    default:
      return;
  }
}

void Backend::OnResult(const ipc::Peer& from, const ipc::Result& result, std::string_view payload) {
  revision_seen_ = std::max(revision_seen_, result.revision);
  const bool is_piece = result.kind == ipc::Result::kMessage || result.kind == ipc::Result::kPart;
  const auto found = requests_.find(result.request);
  if (found == requests_.end()) {
    if ((is_piece || result.kind == ipc::Result::kUnderWay) && applier_ != nullptr)
      applier_->Send(ipc::Cancel{result.request});
    return;
  }
  Request& request = *found->second;
  request.meter_.OnResult(result, loop_.now());
  if (result.kind == ipc::Result::kError) {
    // The applier's answer to a proposal comes from the log, so it is never one to repeat.
    if (payload == errors::kTooManyRequests.text &&
        (from.component == ipc::Component::kRaft || request.route_ != Route::kPropose)) {
      return Fail(request, ShedError(request.route_));
    }
    const auto code =
        result.code == 0 ? errors::Code::kUnknown : static_cast<errors::Code>(result.code);
    return Fail(request, {code, ToAbsl(payload)});
  }
  if (result.kind == ipc::Result::kUnderWay) {
    // The time limit is on waiting for the cluster. A large scan takes what its client allows.
    request.answering_ = true;
    return request.deadline_hook_.unlink();
  }
  if (result.kind == ipc::Result::kPart) request.part_bytes_ += payload.size();
  const bool is_last = result.kind == ipc::Result::kResponse ||
                       (result.kind == ipc::Result::kPart && request.part_bytes_ >= result.size);
  if (is_last) {
    Forget(request);
  } else {
    // From here on it goes at the client's pace, and can be neither repeated nor timed out.
    request.answering_ = true;
    request.deadline_hook_.unlink();
    request.queue_hook_.unlink();
    answering_.push_back(request);
    if (!is_piece) return;
  }
  const auto receiver = request.receiver_;
  receiver({.kind = result.kind, .bytes = payload, .whole_size = result.size, .is_last = is_last});
}

void Backend::OnRole(const ipc::Role& role) {
  if (role.leader != role_.leader || role.term != role_.term) SendAgain(Route::kLeaderCall);
  SetLeader(role.leader);
  role_ = role;
  raft_spoke_ = true;
  if (role_observer_) role_observer_();
}

void Backend::OnStoreStatus(const ipc::StoreStatus& status) {
  if (applier_spoke_ && status.epoch != store_.epoch) {
    GiveUpRetrying();
    // Their answers may have been skipped too, and a local query has no deadline to end it.
    SendAgain(Route::kLocalQuery);
    SendAgain(Route::kLinearRead);
  }
  applier_spoke_ = true;
  const uint64_t was_diverged = store_.diverged;
  store_ = status;
  // An applier that is still replaying has yet to learn what its predecessor knew.
  if (status.auth == ipc::StoreStatus::Auth::kUnknown) store_.diverged |= was_diverged;
  if (status.auth != ipc::StoreStatus::Auth::kUnknown)
    auth_enabled_ = status.auth == ipc::StoreStatus::Auth::kOn;
  // A proposal can only become an entry of its own term. Those have all been applied and answered,
  // so one that is still waiting never will be.
  for (const Route route : kLoggedRoutes) {
    Queue lost;
    while (!sent(route).empty() && sent(route).front().term_ < status.applied_term) {
      Request& request = sent(route).front();
      request.term_ = 0;
      Renumber(request);
      sent(route).pop_front();
      lost.push_back(request);
    }
    held(route).splice(held(route).begin(), lost);
  }
  if (store_.diverged != was_diverged) OnDivergenceChanged();
}

void Backend::OnDivergenceChanged() {
  for (const auto& observer : divergence_observers_) observer();
  if (!diverged()) return;
  std::vector<uint64_t> ids;
  for (const auto& [id, request] : requests_) {
    if (!request->allowed_while_diverged_) ids.push_back(id);
  }
  std::ranges::sort(ids);
  for (const uint64_t id : ids) {
    const auto found = requests_.find(id);
    if (found == requests_.end()) continue;  // An earlier request's receiver abandoned it.
    Request& request = *found->second;
    if (request.answering_ && !EndsInDoubt(request)) applier_->Send(ipc::Cancel{id});
    FailUnanswered(request, DivergedError(request.route_, /*was_sent=*/request.term_ != 0));
  }
}

// Results may have been missed, so silence no longer proves that a proposal was lost. Each still
// gets its result if that comes, and otherwise times out.
void Backend::GiveUpRetrying() {
  ++result_gaps_;
  for (const Route route : kLoggedRoutes) sent(route).clear();
}

void Backend::ExpireRequests() {
  while (!by_deadline_.empty() && by_deadline_.front().deadline_ <= loop_.now()) {
    Request& request = by_deadline_.front();
    errors::Error error = errors::kTimeout;
    // Clients repeat a write after DEADLINE_EXCEEDED, so that is only for one in no log.
    if (request.route_ == Route::kPropose && request.term_ == 0) error = errors::kDeadlineExceeded;
    if (request.route_ == Route::kLeaderCall && role_.leader == 0) error = errors::kNoLeader;
    if (request.route_ == Route::kAdmin) error = errors::kTransferTimeout;
    FailUnanswered(request, error);
  }
  if (!by_deadline_.empty()) deadline_timer_.StartAt(by_deadline_.front().deadline_);
}

}  // namespace bulkhead::frontend
