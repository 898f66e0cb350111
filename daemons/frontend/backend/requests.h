#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <array>
#include <boost/intrusive/list.hpp>
#include <functional>
#include <string>
#include <vector>

#include "daemons/frontend/backend/admission.h"
#include "daemons/frontend/backend/request_meter.h"
#include "shared/config/config.h"
#include "shared/ipc/messages.h"
#include "shared/loop/event_loop.h"

namespace etcdserverpb {
class ResponseHeader;
}

namespace bulkhead::frontend {

class Backend;
class Callers;

// The way that a request takes through the member.
enum class Route : uint8_t {
  kPropose,     // A field of InternalRaftRequest, through the log.
  kMembership,  // A field of Admin, through the log.
  kAdmin,       // A field of Admin that is safe to repeat.
  kLinearRead,  // A field of Query, after a ReadIndex round.
  kLeaderCall,  // A field of Query, to the leader's applier.
  kLocalQuery,  // A field of Query, to this member's applier as it stands.
};
inline constexpr size_t kRouteCount = 6;

// What came back for a request. `bytes` lasts until the receiver returns.
struct Reply {
  absl::Status status;
  ipc::Result::Kind kind = ipc::Result::kError;
  std::string_view bytes;
  uint64_t whole_size = 0;  // Of the response that a kPart belongs to.
  bool is_last = true;
};

// A proposal that was sent, and whose sender stopped waiting before its result had come.
struct InDoubtProposal {
  uint64_t id = 0;
  uint64_t term = 0;
  uint64_t result_gaps = 0;  // Backend::result_gaps() when it was sent.
  bool applied = false;      // It has taken effect, and its response is being made.
};
using InDoubtHandler = std::function<void(const InDoubtProposal&)>;

// One question at a time to the rest of the member. It is held while nobody can take it, and sent
// again whenever that is safe. Destroying it abandons the answer.
class Request : private Ticket {
 public:
  // The receiver is never called from Start. It may destroy the request, or start it again after a
  // last reply. `account` is that of the client that it is for.
  Request(Backend& backend, std::function<void(const Reply&)> receiver,
          net::Account* account = nullptr, Urgency urgency = Urgency::kOrdinary)
      : Ticket(account, urgency), backend_(backend), receiver_(std::move(receiver)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  // Wraps `message` as field number `field` of the route's envelope. Fails if too much is in
  // flight.
  absl::Status Start(Route route, uint32_t field, std::string_view message);
  // The same, for an envelope that is already encoded.
  absl::Status Start(Route route, std::string envelope);
  // Asks for what follows a reply that was not the last.
  void Continue();
  void Abandon();
  // `handler` is called if a proposal ends as an proposal, and must outlive the request.
  void set_in_doubt_handler(const InDoubtHandler* handler) { in_doubt_handler_ = handler; }
  // Waits for an proposal's result, with no deadline and without ever sending it again.
  void Adopt(const InDoubtProposal& proposal);
  // Exempts it from the refusal of all requests while this member is diverged.
  void AllowWhileDiverged() { allowed_while_diverged_ = true; }
  bool active() const { return id_ != 0; }
  // Whether the applier has begun to answer.
  bool answering() const { return answering_; }
  // Of a request that has ended, to start it again in another form.
  Route route() const { return route_; }
  std::string TakeEnvelope() { return std::move(envelope_); }

 private:
  friend class Backend;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Backend& backend_;
  std::function<void(const Reply&)> receiver_;
  std::string envelope_;
  uint64_t id_ = 0;
  uint64_t term_ = 0;  // That a proposal is bound to. 0 while it is certain not to be in any log.
  uint64_t part_bytes_ = 0;
  uint64_t result_gaps_ = 0;
  const InDoubtHandler* in_doubt_handler_ = nullptr;
  TimePoint deadline_;
  Route route_{};
  bool answering_ = false;  // The applier is working on it, and would like to know if it need not.
  bool adopted_ = false;
  bool allowed_while_diverged_ = false;
  RequestMeter meter_;
  Hook queue_hook_;
  Hook deadline_hook_;
};

// A front end's view of its member: who leads, what the store reports, and the requests in flight.
class Backend : public ipc::Endpoint {
 public:
  // Gets what the applier sends for watchers.
  class EventSink {
   public:
    virtual ~EventSink() = default;
    virtual void OnNewApplier() = 0;
    virtual void OnMark(const ipc::WatchMark& mark) = 0;
    virtual void OnEvents(const ipc::Events& range, std::string_view events) = 0;
    virtual void OnReadRights(const ipc::ReadRights& header, std::string_view rights) = 0;
  };

  // Gets what the applier sends about the keys of Lock and Campaign calls.
  class WaiterSink {
   public:
    virtual ~WaiterSink() = default;
    virtual void OnNewApplier() = 0;
    virtual void OnInheritedKey(const ipc::WaiterKey& key, std::string_view name) = 0;
  };

  Backend(EventLoop& loop, const Config& config, uint64_t session);

  void set_event_sink(EventSink* sink) { event_sink_ = sink; }
  void set_waiter_sink(WaiterSink* sink) { waiter_sink_ = sink; }
  void set_callers(Callers* callers) { callers_ = callers; }
  // Called after each Role.
  void set_role_observer(std::function<void()> observer) { role_observer_ = std::move(observer); }
  // Called when diverged() has changed, for as long as the backend gets messages.
  void ObserveDivergence(std::function<void()> observer) {
    divergence_observers_.push_back(std::move(observer));
  }

  EventLoop& loop() const { return loop_; }
  const Config& config() const { return config_; }
  // All zero until Raft has said who this member is.
  const ipc::Role& role() const { return role_; }
  // Whether this member has had no leader for longer than an election should take.
  bool IsCutOff() const;
  // How often the results of proposals may have been skipped.
  uint64_t result_gaps() const { return result_gaps_; }
  const ipc::StoreStatus& store() const { return store_; }
  // Whether this member's data differs from the majority's, so that it may serve no client.
  bool diverged() const { return store_.diverged != 0; }
  // True until an applier that has caught up says otherwise. It only spares work: a request that
  // names no caller is refused by the applier if auth is on after all.
  bool auth_enabled() const { return auth_enabled_; }
  Callers& callers() const { return *callers_; }
  // Null while the applier is down.
  ipc::Port* applier() const { return applier_; }
  Pool& watchers() { return watchers_; }
  Pool& waiters() { return waiters_; }  // For a lock or an election.
  void FillHeader(etcdserverpb::ResponseHeader& header) const;

  // For UpgradeHold. From kSoon on, a missing leader is expected back, and fails no request.
  enum class Holding : uint8_t { kNothing, kSoon, kWrites, kWritesAndReads };
  void set_holding(Holding holding) { holding_ = holding; }
  Holding holding() const { return holding_; }
  uint64_t last_request() const { return last_id_; }
  bool HasWritesInFlight();
  bool HasQuickReadsInFlight();
  // Whether one of these requests has had part of its answer, and so cannot be repeated.
  bool IsAnswering(uint64_t first, uint64_t last) const;

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override;
  void OnDetach(const ipc::Peer& peer) override;
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override;
  void OnTurnEnd() override;

 private:
  friend class Request;
  template <Request::Hook Request::*kHook>
  using List =
      boost::intrusive::list<Request, boost::intrusive::member_hook<Request, Request::Hook, kHook>,
                             boost::intrusive::constant_time_size<false>>;
  using Queue = List<&Request::queue_hook_>;

  Queue& held(Route route) { return held_[static_cast<size_t>(route)]; }
  Queue& sent(Route route) { return sent_[static_cast<size_t>(route)]; }

  absl::Status Begin(Request& request);
  void SetDeadline(Request& request);
  void Forget(Request& request);
  static bool EndsInDoubt(const Request& request);
  // Forgets a request that has not had its answer.
  void Drop(Request& request);
  void Fail(Request& request, const absl::Status& status);
  void FailUnanswered(Request& request, const absl::Status& status);
  static void Tell(Request& request, const absl::Status& status);
  void SetLeader(uint64_t leader);
  bool CanSend(const Request& request) const;
  void Hold(Request& request);
  void Send(Request& request);
  void Renumber(Request& request);
  void SendAgain(Route route);
  void OnResult(const ipc::Peer& from, const ipc::Result& result, std::string_view payload);
  void OnRole(const ipc::Role& role);
  void OnStoreStatus(const ipc::StoreStatus& status);
  void OnDivergenceChanged();
  void GiveUpRetrying();
  void ExpireRequests();

  EventLoop& loop_;
  const Config& config_;
  const uint64_t session_;
  EventSink* event_sink_ = nullptr;
  WaiterSink* waiter_sink_ = nullptr;
  Callers* callers_ = nullptr;
  std::function<void()> role_observer_;
  std::vector<std::function<void()>> divergence_observers_;
  ipc::Port* raft_ = nullptr;
  ipc::Port* applier_ = nullptr;
  Holding holding_ = Holding::kNothing;
  bool raft_spoke_ = false;
  bool applier_spoke_ = false;
  bool auth_enabled_ = true;
  ipc::Role role_{};
  ipc::StoreStatus store_{};
  int64_t revision_seen_ = 0;
  uint64_t result_gaps_ = 0;
  TimePoint leader_lost_at_ = loop_.now();

  uint64_t last_id_ = 0;
  Admission admission_;
  Pacer pacer_;
  Pool watchers_;
  Pool waiters_;
  absl::flat_hash_map<uint64_t, Request*> requests_;
  std::array<Queue, kRouteCount> held_;
  std::array<Queue, kRouteCount> sent_;  // Those that may be sent again.
  Queue answering_;
  List<&Request::deadline_hook_> by_deadline_;
  Timer deadline_timer_;
  Timer leader_call_timer_;
  std::string origin_;
};

}  // namespace bulkhead::frontend
