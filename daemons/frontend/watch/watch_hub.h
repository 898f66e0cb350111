#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemons/frontend/backend/admission.h"
#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/watch/catch_ups.h"
#include "daemons/frontend/watch/event_log.h"
#include "daemons/frontend/watch/gap_reader.h"
#include "daemons/frontend/watch/watch_index.h"
#include "daemons/frontend/watch/watch_rights.h"
#include "shared/ipc/events.h"

namespace bulkhead::frontend {

// Receives the applier's single stream of events, and gives each watcher of this front end the
// events that match it.
class WatchHub {
 public:
  // A response costs far more than an event in it. So while events go to this many watchers (a
  // "crowd"), the revisions that arrive in one turn reach each watcher in one response.
  static constexpr size_t kCrowdMin = 200;
  // More would save little, and would only add delay.
  static constexpr int64_t kHeldRevisionsMax = 16;
  static constexpr size_t kHeldBytesMax = 64 << 10;

  WatchHub(EventLoop& loop, const Config& config, const MemberState& member, const Links& links,
           RequestTable& requests);

  // What the streams share of --max-watchers.
  Pool& pool() { return pool_; }
  const WatchSinks& streams() const { return streams_; }
  WatchIndex& index() { return index_; }
  WatchRights& rights() { return rights_; }
  GapReader& gap_reader() { return gap_reader_; }
  CatchUps& catch_ups() { return catch_ups_; }
  // Live watchers have had every event up to this.
  int64_t revision() const { return revision_; }
  // The `header` field of a WatchResponse. Valid until the next call.
  std::string_view EncodedHeader(int64_t revision);

  uint64_t NextStreamNumber() { return ++streams_opened_; }
  void Join(WatchSink& stream);
  void Leave(WatchSink& stream);

  // Requests a "sync": the applier reports its revision in a WatchMark, behind all earlier events.
  // The hub is then at least as far as any response that a client has seen from this member. Calls
  // the stream's OnSynced with the token returned, or a later token.
  uint64_t RequestSync(WatchSink& stream);
  // Whether a sync would tell the hub nothing, so that a request which has arrived needs none.
  bool IsSynced() const;

  // Delivers the events that are being held, if there are any.
  void ReleaseHeld();

  // Forgets the events and revisions of a store that was wrong. There must be no stream.
  void ForgetHistory();

  // What the applier sends. See ipc/messages.h.
  void OnNewApplier();
  void OnMark(const ipc::WatchMark& mark);
  void OnEvents(const ipc::Events& range, std::string_view events);
  void OnReadRights(const ipc::ReadRights& header, std::string_view rights);

 private:
  // A group, and those events of the current revision or batch that match it.
  struct Touched {
    WatchGroup* group = nullptr;
    std::vector<ipc::Event> events;
  };

  void ScheduleSync();
  // Delivers the events and marks that waited behind a gap, as far as it has been read, and starts
  // reading the rest.
  void CloseGap();
  void OnGapRead(int64_t last_revision, std::string_view events);
  bool Hold(const ipc::Events& range, std::string_view events);
  // Delivers the batch and adds it to `recent_`.
  void Publish(EventBatch batch, bool as_one);
  // Delivers the events after revision_, and moves that to `last_revision`. Each watcher gets one
  // response for each revision, or with `as_one` a single response.
  void Distribute(std::string_view events, int64_t last_revision, bool as_one);
  void Match(const ipc::Event& event);
  // Sends the events that Match has gathered. Returns how many watchers were offered some.
  size_t Deliver();

  EventLoop& loop_;
  const MemberState& member_;
  const Links& links_;
  Pool pool_;
  WatchIndex index_;
  WatchRights rights_{loop_, links_};
  WatchSinks streams_;
  uint64_t streams_opened_ = 0;
  int64_t revision_ = 0;

  uint64_t sync_token_ = 0;
  bool sync_scheduled_ = false;
  WatchSinks awaiting_sync_;
  // The applier's generation just before the sync `generation_token_` was sent. That sync's mark
  // comes behind the news of every change up to that generation. Empty while events are off.
  std::optional<uint64_t> generation_;
  uint64_t generation_token_ = 0;
  uint64_t marked_token_ = 0;
  // Events stay on for a while after the last stream, for a client that opens one after another.
  Timer linger_timer_{loop_, [this] { ScheduleSync(); }};

  std::optional<EventBatch> held_;  // Follows on from revision_.
  Timer hold_timer_;
  bool crowded_ = false;  // Whether the last events that had a watcher went to a crowd.

  // Ends at revision_. With it, a watcher that is slightly behind needs no History query, and a
  // watcher that has read history can make up what was written meanwhile.
  EventLog recent_;
  CatchUps catch_ups_;

  // The newest revision that the applier has announced. Beyond revision_ and `held_` there is a
  // gap, and what comes after the gap waits here. Events that do not fit become part of the gap.
  int64_t announced_ = 0;
  EventLog after_gap_;
  std::deque<ipc::WatchMark> marks_;
  bool applier_keeps_gap_ = false;  // It does until a WatchSync says that the gap is closed.
  GapReader gap_reader_;

  // Reused from one revision to the next.
  std::vector<WatchGroup*> matches_;
  std::vector<Touched> touched_;
  size_t touched_count_ = 0;
  std::string header_;
  int64_t header_revision_ = -1;
  uint64_t header_term_ = 0;
};

}  // namespace bulkhead::frontend
