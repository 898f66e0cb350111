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
// After this much of ordinary reads in a row, a run of waiting entries goes to the applier first.
inline constexpr size_t kReadRunBytesMax = 256 << 10;
// An answer larger than this, such as a lease's keys, is refused if its way back is congested.
inline constexpr size_t kSmallAnswerBytesMax = 64 << 10;
inline constexpr size_t kAnswerBacklogBytesMax = 8 << 20;  // A front end with more is congested.

// Holds linearizable reads and leader calls until a read round has confirmed them and the applier
// has been sent the entries that they must see. Leader calls, which renew leases, and probes are
// urgent: they have a queue of their own, and go first.
class Reads {
 public:
  Reads(const Context& context, ApplierLink& applier) : context_(context), applier_(applier) {}

  void LinearRead(const Requester& requester, bool urgent, std::string_view query);
  // From a front end of this member or another.
  void LeaderCall(const Requester& requester, std::string_view query);
  void OnRoutedResult(const ipc::RoutedResult& result, std::string_view payload);

  // An applier that has only calls to answer could stall unnoticed. This gives it an entry to
  // apply, when it has been silent for a while.
  void ProbeSilentApplier();
  // Sends the applier what its ring takes of both entries and reads. Each read follows the entry
  // that it needs at once, so that it waits for no later entry.
  void SendWithEntries();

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
    // The entry that the first read waits for, or else the highest index.
    Index needed() const { return granted > 0 ? reads.front().index : Index{UINT64_MAX}; }

    std::deque<Read> reads;
    size_t granted = 0;  // So many at the front have their index.
    size_t bytes = 0;
  };

  void Grant(Queue& queue) const;
  // Sends the reads whose entries have been sent, until `bytes_max` is reached. Returns the bytes.
  size_t Send(Queue& queue, size_t backlog_max, size_t bytes_max);
  absl::Status CheckWayBack(const Requester& requester, size_t answer_bytes) const;
  void Hold(Queue& queue, const Requester& requester, Term call_term, std::string_view query);
  void Route(const Read& read, ipc::Port& applier);

  const Context& context_;
  ApplierLink& applier_;
  Queue urgent_;
  Queue ordinary_;
  size_t run_bytes_ = 0;  // Of ordinary reads, since the entries last had a turn.
  std::optional<TimePoint> call_unanswered_since_;
};

}  // namespace bulkhead::raft
