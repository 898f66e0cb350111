#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <set>
#include <string_view>

#include "shared/base/range_set.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

struct Watcher;

// A watch stream, as the hub sees it. WatchStream implements it.
class WatchSink {
 public:
  explicit WatchSink(uint64_t number) : number_(number) {}
  virtual ~WatchSink() = default;

  // Streams are numbered in the order in which they were opened.
  uint64_t number() const { return number_; }

  // Carries out the requests that waited for this sync (see WatchHub::RequestSync). Returns whether
  // no request is left waiting.
  virtual bool OnSynced(uint64_t token) = 0;
  // Gives a live watcher its encoded events of these revisions.
  virtual void Offer(Watcher& watcher, int64_t first_revision, int64_t last_revision,
                     std::string_view events) = 0;
  // `visit` may call Lag.
  virtual void ForEachLiveWatcher(absl::FunctionRef<void(Watcher&)> visit) = 0;
  // Visits the watchers from `first_id` on, in order. Returns false if `visit` did, and stops
  // there.
  virtual bool VisitWatchers(int64_t first_id,
                             absl::FunctionRef<bool(const Watcher&)> visit) const = 0;
  virtual const net::Call& call() const = 0;
  // Makes a live watcher catch up from `next_revision`.
  virtual void Lag(Watcher& watcher, int64_t next_revision) = 0;

  // CatchUps hands each watcher that it was given back through one of the next three.
  // The watcher's encoded events below `next_revision`, of which there may be none.
  virtual void Advance(Watcher& watcher, std::string_view events, int64_t next_revision,
                       int64_t current_revision) = 0;
  // The watcher has made no progress.
  virtual void Requeue(Watcher& watcher) = 0;
  virtual void CancelAsCompacted(Watcher& watcher, int64_t compact_revision) = 0;

  virtual bool HasRoom() = 0;
  virtual void Fail(const absl::Status& status) = 0;
  // Cancels the watchers that reach outside `readable`.
  virtual void CancelForbidden(const RangeSet& readable) = 0;
  // Ends the stream, so that its client resumes and has its credentials checked again.
  virtual void DemandLogin() = 0;

 private:
  const uint64_t number_;
};

struct OpenedEarlier {
  using is_transparent = void;

  static uint64_t Of(const WatchSink* stream) { return stream->number(); }
  static uint64_t Of(uint64_t number) { return number; }
  bool operator()(const auto& a, const auto& b) const { return Of(a) < Of(b); }
};
// Oldest first. An order by address would differ between two runs of one simulated seed.
using WatchSinks = std::set<WatchSink*, OpenedEarlier>;

}  // namespace bulkhead::frontend
