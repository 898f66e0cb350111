#include "daemons/applier/link/front_ends.h"

#include <algorithm>
#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/errors.h"

namespace bulkhead::applier {
namespace {

// Bounds on a front end's backlog. Past the first, long reads pause. Past the second, which the
// steps that are then running do not reach, all queries wait. Past the third, the results of
// entries are skipped.
constexpr size_t kCongestedBytes = 4 << 20;
constexpr size_t kServingBytesMax = 24 << 20;
constexpr size_t kBacklogBytesMax = 64 << 20;
// Past this backlog of events, more are skipped until it has gone.
constexpr size_t kEventBacklogBytesMax = 4 << 20;

constexpr size_t kHeldBytesMax = 16 << 20;

size_t HeldBytes(const FrontEnds::Held& held) { return sizeof held + held.query.size(); }

}  // namespace

void FrontEnds::Attach(uint64_t session, ipc::Port& port) {
  sessions_.insert_or_assign(session,
                             Session{.port = &port, .outbox = Outbox(port), .epoch = first_epoch_});
  SendStatus(/*with_size=*/false);
}

void FrontEnds::Detach(uint64_t session) {
  sessions_.erase(session);
  waiter_keys_.OnDetach(session);
  store_.WantEvents(HasWatchers());
}

bool FrontEnds::AdmitResult(uint64_t session) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return false;
  if (found->second.outbox.backlog() <= kBacklogBytesMax) return true;
  ++found->second.epoch;
  return false;
}

bool FrontEnds::congested(uint64_t session) const {
  const auto found = sessions_.find(session);
  return found != sessions_.end() && found->second.outbox.backlog() > kCongestedBytes;
}

void FrontEnds::Open() {
  if (store_.progress().applied_index < served_.index) return;
  // Whether auth is on must be known before any answer.
  if (!std::exchange(open_, true)) SendStatus(/*with_size=*/false);
}

void FrontEnds::OnHello(uint64_t session, const ipc::Hello& hello) {
  const auto found = sessions_.find(session);
  if (found != sessions_.end()) found->second.revision_seen = hello.revision_seen;
}

bool FrontEnds::HasCaughtUp(const Session& session) const {
  return open_ && session.revision_seen && *session.revision_seen <= store_.revision();
}

bool FrontEnds::IsReady(const Session& session) const {
  const bool knows_auth =
      session.last_status && session.last_status->auth != ipc::StoreStatus::Auth::kUnknown;
  return knows_auth && HasCaughtUp(session) && !session.rights.is_due() &&
         session.outbox.backlog() <= kServingBytesMax;
}

bool FrontEnds::CanServe(uint64_t session) const {
  const auto found = sessions_.find(session);
  return found != sessions_.end() && found->second.held.empty() && IsReady(found->second);
}

void FrontEnds::Hold(uint64_t session, Held held) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return;
  // A WatchSync cannot be refused, but a front end has no more of them than it has watchers.
  if (!held.watch_sync && found->second.held_bytes > kHeldBytesMax) {
    SendError({session, held.request}, errors::kTooManyRequests);
    return;
  }
  found->second.held_bytes += HeldBytes(held);
  found->second.held.push_back(std::move(held));
}

void FrontEnds::Release(absl::FunctionRef<void(uint64_t, const Held&)> serve) {
  for (auto& [id, session] : sessions_) {
    session.outbox.Pump();
    SendRights(session);
    if (IsReady(session)) waiter_keys_.HandOver(*session.port);
    while (!session.held.empty() && IsReady(session)) {
      serve(id, session.held.front());
      session.held_bytes -= HeldBytes(session.held.front());
      session.held.pop_front();
    }
  }
}

void FrontEnds::Respond(const Requester& requester, const Header& header, std::string_view body) {
  const auto found = sessions_.find(requester.session);
  if (found == sessions_.end()) return;
  header_bytes_.clear();
  header.AppendTo(header_bytes_);
  found->second.outbox.SendResult(
      {.request = requester.request, .kind = ipc::Result::kResponse, .revision = store_.revision()},
      header_bytes_, body);
}

void FrontEnds::Send(const Requester& requester, Output output) {
  const auto found = sessions_.find(requester.session);
  if (found == sessions_.end()) return;
  found->second.outbox.SendResult(
      {requester.request, output.kind, output.code, output.size, store_.revision()},
      std::move(output.bytes));
}

void FrontEnds::OnStateChanged(const Conditions& conditions) {
  conditions_ = conditions;
  served_.Raise(store_.progress().applied_index, store_.progress().applied_term);
  if (const int64_t compacted = store_.progress().compact_revision; compacted != compact_revision_)
    KeepGaps(std::exchange(compact_revision_, compacted));
  if (auth_.enabled() == auth_enabled_ && auth_.revision() == auth_revision_) return;
  SendEvents();  // These are from before the change.
  const bool is_gap = auth_.revision() - auth_revision_ > 1;
  auth_enabled_ = auth_.enabled();
  auth_revision_ = auth_.revision();
  for (auto& [id, session] : sessions_) {
    session.rights.OnAuthChanged(is_gap);
    SendRights(session);
  }
}

void FrontEnds::KeepGaps(int64_t previous_compact_revision) {
  SendEvents();  // This may open a gap.
  for (auto& [id, session] : sessions_) {
    if (session.gap.is_open())
      session.gap.Keep({store_.Pin(), store_.revision(), previous_compact_revision});
  }
}

HistorySource FrontEnds::FindHistory(uint64_t session, const ipcpb::History& request) {
  const HistorySource* const kept =
      request.is_gap() ? sessions_.at(session).gap.Seek(request.first_revision()) : nullptr;
  if (kept != nullptr) return *kept;
  return {.revision = store_.revision(), .compact_revision = store_.progress().compact_revision};
}

void FrontEnds::SendStatus(bool with_size) {
  if (status_withheld_) return;
  using Auth = ipc::StoreStatus::Auth;
  const Auth known = auth_enabled_ ? Auth::kOn : Auth::kOff;
  const Auth auth = open_ ? known : Auth::kUnknown;
  for (auto& [id, session] : sessions_) {
    const ipc::StoreStatus status{.applied_term = store_.progress().applied_term,
                                  .epoch = session.epoch,
                                  .db_size = store_.progress().logical_bytes,
                                  .no_space_alarm = conditions_.no_space_alarm,
                                  .corrupt_alarm = conditions_.corrupt_alarm,
                                  .downgraded = conditions_.downgraded,
                                  .auth = auth,
                                  .newest_token = auth_.tokens().newest(),
                                  .diverged = conditions_.diverged};
    const std::optional<ipc::StoreStatus>& last_status = session.last_status;
    // A size that falls must not wait: an idle front end would refuse its next put for space.
    const bool urgent =
        !last_status || (with_size && status.db_size < last_status->db_size) ||
        last_status->applied_term != status.applied_term || last_status->epoch != status.epoch ||
        last_status->no_space_alarm != status.no_space_alarm ||
        last_status->corrupt_alarm != status.corrupt_alarm ||
        last_status->downgraded != status.downgraded || last_status->auth != status.auth ||
        last_status->newest_token != status.newest_token ||
        last_status->diverged != status.diverged;
    if (urgent && session.port->Backlog() <= kBacklogBytesMax) {
      // A front end takes a new term or epoch to mean that no more results will come from before.
      if (last_status &&
          (last_status->applied_term != status.applied_term || last_status->epoch != status.epoch))
        session.outbox.Flush();
      session.port->Send(status);
      session.last_status = status;
    } else if (!urgent && with_size && last_status->db_size != status.db_size &&
               session.port->HasRoom()) {
      session.port->SendQuietly(status);
      session.last_status = status;
    }
  }
}

void FrontEnds::SendEvents() {
  const EventRun& events = store_.events();
  for (auto& [id, session] : sessions_) {
    if (!session.wants_events) continue;
    SendRights(session);
    const size_t event_backlog = session.outbox.event_backlog();
    const bool is_stuck = session.port->Backlog() > kBacklogBytesMax;
    if (!events.empty()) {
      session.needs_mark |= events.skipped || is_stuck || event_backlog > kEventBacklogBytesMax;
      if (session.needs_mark) {
        session.gap.Extend(events.last_revision);
      } else {
        session.outbox.SendEvents({events.first_revision, events.last_revision}, events.bytes);
      }
    }
    if (session.needs_mark && event_backlog == 0 && !is_stuck) SendMark(session, 0);
  }
  store_.ClearEvents();
}

void FrontEnds::OnWatchSync(uint64_t session, const ipc::WatchSync& sync) {
  SendEvents();
  Session& found = sessions_.at(session);
  found.gap.OnCaughtUp(sync.caught_up_to);
  // Only a mark with token 0 makes the front end report when it has caught up.
  if (found.needs_mark) SendMark(found, 0);
  found.wants_events = sync.wants_events != 0;
  SendMark(found, sync.token);
  store_.WantEvents(HasWatchers());
}

void FrontEnds::OnFollowRights(uint64_t session, const ipc::FollowRights& follow,
                               std::string_view user) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return;
  FollowedRights& rights = found->second.rights;
  follow.follow != 0 ? rights.Follow(user) : rights.Unfollow(user);
  SendRights(found->second);
}

// It is safe to delay these for a session with so large a backlog: it gets no events or answers
// either.
void FrontEnds::SendRights(Session& session) {
  if (session.rights.is_due() && HasCaughtUp(session) &&
      session.port->Backlog() <= kBacklogBytesMax) {
    session.rights.Send(auth_, *session.port);
  }
}

void FrontEnds::SendMark(Session& session, uint64_t token) {
  session.port->Send(ipc::WatchMark{token, store_.revision(), store_.progress().compact_revision});
  session.needs_mark = false;
}

bool FrontEnds::HasWatchers() const {
  return std::ranges::any_of(sessions_, [](const auto& each) { return each.second.wants_events; });
}

void FrontEnds::OnStoreReplaced() {
  for (auto& [id, session] : sessions_) {
    ++session.epoch;
    session.needs_mark = session.wants_events;
    session.gap.DropViews();
    if (session.wants_events) session.gap.Extend(store_.revision());
  }
}

}  // namespace bulkhead::applier
