#pragma once

#include <deque>

#include "daemons/raft/core/messages.h"
#include "shared/base/time.h"

namespace bulkhead::raft {

// What a follower may have been sent and not yet synced. Past either, it is sent no more. The
// bytes bound what a distant follower gets in a round trip, and must fit well within its log's
// tail.
inline constexpr size_t kInFlightBytesMax = 32 << 20;
inline constexpr size_t kInFlightAppendsMax = 4096;

// The appends that a follower has not acknowledged. Replication is pipelined (thesis 10.2.2).
class InFlight {
 public:
  bool full() const {
    return bytes_ >= kInFlightBytesMax || appends_.size() >= kInFlightAppendsMax;
  }

  void Add(Index last, size_t bytes) {
    appends_.push_back({last, bytes});
    bytes_ += bytes;
  }

  void RemoveUpTo(Index synced) {
    for (; !appends_.empty() && appends_.front().last <= synced; appends_.pop_front()) {
      bytes_ -= appends_.front().bytes;
    }
  }

  void Clear() {
    appends_.clear();
    bytes_ = 0;
  }

 private:
  struct Append {
    Index last{};
    size_t bytes = 0;
  };

  std::deque<Append> appends_;
  size_t bytes_ = 0;
};

// What a leader knows of another member.
struct Progress {
  bool HasUnacknowledged() const { return match + 1 < next; }

  // The thesis's matchIndex: the follower's log equals ours up to here, and is synced.
  Index match{};
  // The thesis's nextIndex. At or below our snapshot index, the follower needs a snapshot.
  Index next{};
  // It is not known where the logs part, so the follower is sent only probes: empty appends.
  bool probing = false;
  bool probe_due = false;
  Index match_at_heartbeat{};
  InFlight in_flight{};

  Index commit_sent{};
  TimePoint commit_notice_due = TimePoint::max();
  Index last_forwarded{};  // The last entry that one of its clients proposed.
  bool watched = true;     // As in AppendAccepted.

  TimePoint last_heard{};
  TimePoint last_advanced{};  // When `match` last rose.
  Health health{};
};

}  // namespace bulkhead::raft
