#pragma once

#include <deque>
#include <optional>
#include <string>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"

namespace bulkhead::raft {

// For each of the two queues. Past either, a read is refused with "too many requests".
inline constexpr size_t kWaitingReadsMax = 1 << 18;
inline constexpr size_t kWaitingReadBytesMax = 64 << 20;
// Urgent reads go to the applier though its ring is full, until this much waits for room in it.
inline constexpr size_t kUrgentBacklogBytesMax = 8 << 20;

// Holds linearizable reads and leader calls until a read round has confirmed them and the applier
// has been sent the entries that they must see. Leader calls, which renew leases, and probes are
// urgent: they have a queue of their own, and go first.
class Reads {
 public:
  Reads(const Context& context, const ApplierLink& applier)
      : context_(context), applier_(applier) {}

  void LinearRead(const Requester& requester, bool urgent, std::string_view query);
  // From a front end of this member or another.
  void LeaderCall(const Requester& requester, std::string_view query);
  void OnRoutedResult(const ipc::RoutedResult& result, std::string_view payload);

  // An applier that has only calls to answer could stall unnoticed. This gives it an entry to
  // apply, when it has been silent for a while.
  void ProbeSilentApplier();
  void Send();

 private:
  struct Read {
    Requester requester;
    uint64_t ticket = 0;
    Index index{};
    Term call_term{};  // For a leader call.
    TimePoint expires;
    std::string query;
  };

  struct Queue {
    std::deque<Read> reads;
    size_t granted = 0;  // So many at the front have their index.
    size_t bytes = 0;
  };

  void Send(Queue& queue, size_t backlog_max);
  void Hold(Queue& queue, const Requester& requester, Term call_term, std::string_view query);
  void Route(const Read& read, ipc::Port& applier);

  const Context& context_;
  const ApplierLink& applier_;
  Queue urgent_;
  Queue ordinary_;
  std::optional<TimePoint> call_unanswered_since_;
};

}  // namespace bulkhead::raft
