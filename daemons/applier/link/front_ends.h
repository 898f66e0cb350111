#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <deque>
#include <map>
#include <string>

#include "daemons/applier/auth/auth_store.h"
#include "daemons/applier/link/event_gap.h"
#include "daemons/applier/link/followed_rights.h"
#include "daemons/applier/link/outbox.h"
#include "daemons/applier/link/served_mark.h"
#include "daemons/applier/link/waiter_keys.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"
#include "daemons/applier/store/store.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// Identifies a request: the session (one run of a front end) that waits for it, and its number
// there.
struct Requester {
  auto operator<=>(const Requester&) const = default;

  uint64_t session = 0;
  uint64_t request = 0;
};

// Everything that is sent to the front ends, and their requests that cannot be served yet.
//
// A slow front end never holds up the applier. Once its backlog is large, its queries are held.
// Once the backlog is much larger, the results of its entries are skipped. Its events are skipped
// only for a backlog of events. It learns of skipped events from an ipc::WatchMark, and of skipped
// results from a new epoch in its ipc::StoreStatus. Messages for a session that has ended are
// dropped.
class FrontEnds {
 public:
  // A query or a WatchSync that waits until its session can be served.
  struct Held {
    uint64_t request = 0;
    std::string query;
    std::optional<ipc::WatchSync> watch_sync;
  };

  // The part of ipc::StoreStatus that comes from neither the store's progress nor auth.
  struct Conditions {
    bool no_space_alarm = false;
    bool corrupt_alarm = false;
    bool downgraded = false;
    // The store differs from the majority's or is being rebuilt, so the front ends serve no client.
    bool diverged = false;
  };

  // `first_epoch` should differ from that of earlier appliers. Without `served`, nothing is known
  // of what they served.
  FrontEnds(Store& store, AuthStore& auth, uint64_t first_epoch, ServedMark* served)
      : store_(store),
        auth_(auth),
        first_epoch_(first_epoch),
        served_(served != nullptr ? *served : own_mark_) {}

  const ServedMark& served() const { return served_; }
  WaiterKeys& waiter_keys() { return waiter_keys_; }

  void Attach(uint64_t session, ipc::Port& port);
  void Detach(uint64_t session);
  void ForEachPort(absl::FunctionRef<void(uint64_t session, ipc::Port&)> visit) const {
    for (const auto& [id, session] : sessions_) visit(id, *session.port);
  }
  // Whether an entry's result is to be sent. If it is skipped for backlog, the session's epoch
  // changes. No other result may be skipped: a front end waits without limit for a local query, and
  // for the rest of an answer that has begun.
  bool AdmitResult(uint64_t session);
  // Whether long reads for this session should pause.
  bool congested(uint64_t session) const;

  // No query is served before Open, nor before the store has reached the revision in the session's
  // Hello. Open does nothing until the store has reached the ServedMark.
  void Open();
  void OnHello(uint64_t session, const ipc::Hello& hello);
  bool CanServe(uint64_t session) const;
  // Keeps a request until the session can be served. Too many queries are refused.
  void Hold(uint64_t session, Held held);
  void Release(absl::FunctionRef<void(uint64_t session, const Held&)> serve);

  void Respond(const Requester& requester, const Header& header, std::string_view body);
  void Send(const Requester& requester, Output output);
  void SendError(const Requester& requester, const absl::Status& status) {
    Send(requester, Output::Error(status));
  }

  // Call it after each entry and each load of the store, before anything of the new state is sent.
  void OnStateChanged(const Conditions& conditions);
  bool diverged() const { return conditions_.diverged; }
  // A front end sends no request before its first status, so withholding that holds its clients.
  void set_status_withheld(bool withheld) { status_withheld_ = withheld; }
  // Sends each front end an ipc::StoreStatus, if it has changed. If only the store's size has
  // changed, it is sent only `with_size`.
  void SendStatus(bool with_size);

  bool HasWatchers() const;
  // Sends the store's events to each front end that has watchers. A front end whose events were
  // skipped gets a WatchMark instead, and reads them as history.
  void SendEvents();
  void OnWatchSync(uint64_t session, const ipc::WatchSync& sync);
  // Where to read a session's History query from.
  HistorySource FindHistory(uint64_t session, const ipcpb::History& request);
  void OnFollowRights(uint64_t session, const ipc::FollowRights& follow, std::string_view user);

  // A snapshot has replaced the store, so the front ends have missed results and events.
  void OnStoreReplaced();

 private:
  struct Session {
    ipc::Port* port = nullptr;
    Outbox outbox;
    std::optional<int64_t> revision_seen;
    std::deque<Held> held;
    size_t held_bytes = 0;
    uint64_t epoch = 0;
    std::optional<ipc::StoreStatus> last_status;
    bool wants_events = false;
    bool needs_mark = false;
    EventGap gap;
    FollowedRights rights;
  };

  bool HasCaughtUp(const Session& session) const;
  bool IsReady(const Session& session) const;
  void KeepGaps(int64_t previous_compact_revision);
  void SendMark(Session& session, uint64_t token);
  void SendRights(Session& session);

  Store& store_;
  AuthStore& auth_;
  const uint64_t first_epoch_;
  ServedMark own_mark_{};
  ServedMark& served_;
  std::map<uint64_t, Session> sessions_;
  WaiterKeys waiter_keys_;
  bool open_ = false;
  Conditions conditions_;
  int64_t compact_revision_ = 0;
  bool auth_enabled_ = false;
  uint64_t auth_revision_ = 0;
  bool status_withheld_ = false;
  std::string header_bytes_;
};

}  // namespace bulkhead::applier
