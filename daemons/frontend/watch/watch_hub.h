#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemons/frontend/backend/admission.h"
#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/watch/watch_index.h"
#include "daemons/frontend/watch/watch_rights.h"
#include "shared/ipc/events.h"

namespace bulkhead::frontend {

// Receives the applier's single stream of events, and gives each watcher of this front end the
// events that match it.
class WatchHub {
 public:
  // Recent events are kept for two reasons: a watcher that is slightly behind needs no History
  // query, and a watcher that has read history can close the gap that opened meanwhile.
  static constexpr size_t kRecentBytesMax = 8 << 20;
  // Streams that may be catching up at once. The others wait their turn.
  static constexpr size_t kCatchUpsMax = 16;
  // A response costs far more than an event in it. So once events have gone to this many watchers
  // (a "crowd"), later events are held briefly, and then reach each watcher in one response.
  static constexpr size_t kCrowdMin = 200;
  // Long enough for clients to have read what they were just sent.
  static constexpr Duration kHoldPerWatcher = std::chrono::microseconds(20);
  static constexpr Duration kHoldMax = std::chrono::milliseconds(25);
  // More would save little, and would only add delay.
  static constexpr int64_t kHeldRevisionsMax = 16;
  static constexpr size_t kHeldBytesMax = 64 << 10;

  WatchHub(EventLoop& loop, const Config& config, const MemberState& member, const Links& links);

  // What the streams share of --max-watchers.
  Pool& pool() { return pool_; }
  WatchIndex& index() { return index_; }
  WatchRights& rights() { return rights_; }
  // Live watchers have had every event up to this.
  int64_t revision() const { return revision_; }
  // As of the last sync.
  int64_t compact_revision() const { return compact_revision_; }
  // The `header` field of a WatchResponse. Valid until the next call.
  std::string_view EncodedHeader(int64_t revision);

  uint64_t NextStreamNumber() { return ++streams_opened_; }
  void Join(WatchSink& stream);
  void Leave(WatchSink& stream);

  // Requests a "sync": the applier reports its revision in a WatchMark, behind all earlier events.
  // The hub is then at least as far as any response that a client has seen from this member. Calls
  // the stream's OnSynced with the token returned, or a later token.
  uint64_t RequestSync(WatchSink& stream);

  // Delivers the events that are being held, if there are any.
  void ReleaseHeld();

  // Calls the stream's CatchUp when its turn comes, which lasts until EndCatchUp.
  void RequestCatchUp(WatchSink& stream);
  void EndCatchUp(WatchSink& stream);
  // Appends the recent events of `group` from `first_revision` on, in whole revisions and about
  // `bytes_max` at most. Returns the revision to go on from, or 0 if `first_revision` is too old.
  int64_t ReadRecent(const WatchGroup& group, int64_t first_revision, size_t bytes_max,
                     std::vector<ipc::Event>& events) const;

  // What the applier sends. See ipc/messages.h.
  void OnNewApplier();
  void OnMark(const ipc::WatchMark& mark);
  void OnEvents(const ipc::Events& range, std::string_view events);
  void OnReadRights(const ipc::ReadRights& header, std::string_view rights);

 private:
  struct Batch {
    ipc::Events range;
    std::string events;
  };
  // A group, and those events of the current revision or batch that match it.
  struct Touched {
    WatchGroup* group = nullptr;
    std::vector<ipc::Event> events;
  };

  void ScheduleSync();
  void SkipTo(int64_t revision);
  bool Hold(const ipc::Events& range, std::string_view events);
  // Delivers the batch and adds it to `recent_`. Each watcher gets one response for each revision,
  // or with `as_one` a single response.
  void Publish(Batch batch, bool as_one);
  void Match(const ipc::Event& event);
  // Sends the events that Match has gathered. Returns how many watchers were offered some.
  size_t Deliver();
  void StartCatchUps();

  EventLoop& loop_;
  const Config& config_;
  const MemberState& member_;
  const Links& links_;
  Pool pool_;
  WatchIndex index_;
  WatchRights rights_{links_};
  WatchSinks streams_;
  uint64_t streams_opened_ = 0;
  int64_t revision_ = 0;
  int64_t compact_revision_ = 0;

  uint64_t sync_token_ = 0;
  bool sync_scheduled_ = false;
  WatchSinks awaiting_sync_;

  std::optional<Batch> held_;  // Follows on from revision_.
  Timer hold_timer_;

  std::deque<Batch> recent_;  // Consecutive, and ending at revision_.
  size_t recent_bytes_ = 0;

  std::list<WatchSink*> catch_up_queue_;
  absl::flat_hash_map<WatchSink*, std::list<WatchSink*>::iterator> queued_;
  absl::flat_hash_set<WatchSink*> catching_up_;
  Timer catch_up_timer_;

  // Reused from one revision to the next.
  std::vector<WatchGroup*> matches_;
  std::vector<Touched> touched_;
  size_t touched_count_ = 0;
  std::string header_;
  int64_t header_revision_ = -1;
  uint64_t header_term_ = 0;
};

}  // namespace bulkhead::frontend
