#pragma once

#include <deque>
#include <optional>
#include <string>

#include "daemons/raft/applier_link.h"
#include "daemons/raft/context.h"

namespace bulkhead::raft {

// Past either, a read is refused with "too many requests".
inline constexpr size_t kWaitingReadsMax = 1 << 18;
inline constexpr size_t kWaitingReadBytesMax = 64 << 20;

// Holds linearizable reads and leader calls until a read round has confirmed them and the applier
// has been sent the entries that they must see.
class Reads {
 public:
  Reads(const Context& context, const ApplierLink& applier)
      : context_(context), applier_(applier) {}

  void LinearRead(const Requester& requester, std::string_view query);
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
    Index index = 0;
    Term call_term = 0;  // For a leader call.
    TimePoint expires;
    std::string query;
  };

  void Hold(const Requester& requester, Term call_term, std::string_view query);
  void Route(const Read& read, ipc::Port& applier);

  const Context& context_;
  const ApplierLink& applier_;
  std::deque<Read> reads_;
  size_t granted_ = 0;  // So many at the front have their index.
  size_t bytes_ = 0;
  std::optional<TimePoint> call_unanswered_since_;
};

}  // namespace bulkhead::raft
