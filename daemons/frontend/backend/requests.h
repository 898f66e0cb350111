#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <array>
#include <boost/intrusive/list.hpp>
#include <functional>
#include <string>

#include "daemons/frontend/backend/admission.h"
#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/reply.h"
#include "daemons/frontend/backend/request_meter.h"
#include "daemons/frontend/backend/route.h"
#include "shared/config/config.h"
#include "shared/ipc/messages.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::frontend {

class RequestTable;

// A proposal that was sent, and whose sender stopped waiting before the result came. It may or may
// not take effect.
struct InDoubtProposal {
  uint64_t id = 0;
  uint64_t term = 0;
  uint64_t result_gaps = 0;  // RequestTable::result_gaps() when it was sent.
  bool applied = false;      // It has taken effect, and its response is being made.
};
using InDoubtHandler = std::function<void(const InDoubtProposal&)>;

// A request to Raft or the applier, which can be reused once it has ended. It is held while nobody
// can take it, and sent again whenever that is safe. Destroying it abandons the answer.
class Request : private Ticket {
 public:
  // The receiver is never called from Start. It may destroy the request, or start it again after a
  // last reply. `account` is the client connection's, or null for the front end's own request.
  Request(RequestTable& table, std::function<void(const Reply&)> receiver,
          net::Account* account = nullptr, Urgency urgency = Urgency::kOrdinary)
      : Ticket(account, urgency), table_(table), receiver_(std::move(receiver)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  // Wraps `message` as field number `field` of the route's envelope. Fails if the request is shed,
  // or if this member is diverged.
  absl::Status Start(Route route, uint32_t field, std::string_view message);
  // The same, for an envelope that is already encoded.
  absl::Status Start(Route route, std::string envelope);
  // Asks for what follows a reply that was not the last.
  void Continue();
  void Abandon();
  // `handler` is called if this proposal ends in doubt, and must outlive the request.
  void set_in_doubt_handler(const InDoubtHandler* handler) { in_doubt_handler_ = handler; }
  // Waits for the result of a proposal that is in doubt, with no deadline and without ever sending
  // it again.
  void Adopt(const InDoubtProposal& proposal);
  // Exempts it from the refusal of all requests while this member is diverged.
  void AllowWhileDiverged() { allowed_while_diverged_ = true; }
  // Says that applying this proposal twice does no harm, so it is sent again if its result may have
  // been missed.
  void MarkIdempotent() { idempotent_ = true; }
  bool active() const { return id_ != 0; }
  // Whether the applier has begun to answer.
  bool answering() const { return answering_; }
  // These let a request that has ended be started again in another form.
  Route route() const { return route_; }
  std::string TakeEnvelope() { return std::move(envelope_); }
  // For logs. These last until the request is started again.
  std::string_view envelope() const { return envelope_; }
  const RequestMeter::Times& times() const { return meter_.times(); }

 private:
  friend class RequestTable;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  RequestTable& table_;
  std::function<void(const Reply&)> receiver_;
  std::string envelope_;
  uint64_t id_ = 0;
  // The term that a proposal was sent in. 0 while it is certain to be in no log.
  uint64_t term_ = 0;
  uint64_t part_bytes_ = 0;
  uint64_t result_gaps_ = 0;
  const InDoubtHandler* in_doubt_handler_ = nullptr;
  TimePoint deadline_;
  Route route_{};
  // The applier is working on the answer, so it must be told if the request is abandoned.
  bool answering_ = false;
  bool adopted_ = false;
  bool allowed_while_diverged_ = false;
  bool idempotent_ = false;
  RequestMeter meter_;
  Hook queue_hook_;
  Hook deadline_hook_;
};

// The requests in flight. Each is admitted, held until Raft or the applier can take it, sent, and
// sent again whenever that is safe, until it is answered or times out.
class RequestTable {
 public:
  // Which requests are kept back during an upgrade. See UpgradeHold.
  enum class HoldBack : uint8_t { kNothing, kWrites, kWritesAndReads };

  // `session` identifies this run of the front end in its log entries.
  RequestTable(EventLoop& loop, const Config& config, const MemberState& member, const Links& links,
               uint64_t session);

  // How many times results may have been skipped. While this stays the same, a proposal without a
  // result has not been applied here.
  uint64_t result_gaps() const { return result_gaps_; }

  void set_hold_back(HoldBack hold_back) { hold_back_ = hold_back; }
  // The id given out last. Ids ascend.
  uint64_t last_request() const { return last_id_; }
  bool HasWritesInFlight();
  // Whether a read has been sent that the applier has not begun to answer.
  bool HasQuickReadsInFlight();
  // Whether a request with an id in [first, last] has had part of its answer, and so cannot be
  // repeated.
  bool IsAnswering(uint64_t first, uint64_t last) const;

  void OnResult(const ipc::Peer& from, const ipc::Result& result, std::string_view payload);
  // The leader or the term has changed.
  void OnLeaderChanged() { SendAgain(Route::kLeaderCall); }
  // The applier has applied an entry of `term`, and has sent the results of all earlier entries.
  void OnTermApplied(uint64_t term);
  // The applier may have skipped results. Call this before OnTermApplied for the same StoreStatus.
  void OnResultsSkipped();
  // Call these after `links` and `member` have been updated.
  void OnRaftDown();
  void OnApplierDown();
  void OnDiverged();
  // Sends the held requests that can now go.
  void OnTurnEnd();

 private:
  friend class Request;
  template <Request::Hook Request::*kHook>
  using List =
      boost::intrusive::list<Request, boost::intrusive::member_hook<Request, Request::Hook, kHook>,
                             boost::intrusive::constant_time_size<false>>;
  using Queue = List<&Request::queue_hook_>;

  Queue& held(Route route) { return held_[static_cast<size_t>(route)]; }
  Queue& held_light(Route route) { return held_[kRouteCount + static_cast<size_t>(route)]; }
  Queue& sent(Route route) { return sent_[static_cast<size_t>(route)]; }

  absl::Status Begin(Request& request);
  void SetDeadline(Request& request);
  void Forget(Request& request);
  static bool EndsInDoubt(const Request& request);
  // Forgets a request that has not had its answer.
  void Drop(Request& request);
  void Fail(Request& request, const Reply& reply);
  void FailUnanswered(Request& request, const absl::Status& status);
  static void Tell(Request& request, const Reply& reply);
  bool CanSend(const Request& request) const;
  void Hold(Request& request);
  // Sends a queue's share for one turn. Returns whether it sent anything.
  bool SendShare(Queue& queue);
  void Send(Request& request);
  void Renumber(Request& request);
  void SendAgain(Route route);
  void GiveUpRetrying();
  void ExpireRequests();
  void RepeatSlowLeaderCalls();

  EventLoop& loop_;
  const Config& config_;
  const MemberState& member_;
  const Links& links_;
  const uint64_t session_;
  HoldBack hold_back_ = HoldBack::kNothing;
  uint64_t result_gaps_ = 0;

  uint64_t last_id_ = 0;
  Admission admission_;
  absl::flat_hash_map<uint64_t, Request*> requests_;
  // Admitted, and waiting for CanSend. Each route has a second queue, for light requests: those
  // that are small and are all that their connection has open. The queues take turns.
  std::array<Queue, 2 * kRouteCount> held_;
  size_t next_held_ = 0;                 // The queue after the one that sent last.
  std::array<Queue, kRouteCount> sent_;  // Sent, and may be sent again.
  // Requests that have had part of their answer.
  Queue answering_;
  List<&Request::deadline_hook_> by_deadline_;
  Timer deadline_timer_;
  Timer leader_call_timer_;
  std::string origin_;
};

}  // namespace bulkhead::frontend
