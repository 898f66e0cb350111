#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <list>
#include <memory>

#include "daemons/frontend/request/call_context.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "daemons/frontend/watch/watch_index.h"
#include "daemons/frontend/watch/watch_meter.h"
#include "shared/base/range_set.h"
#include "shared/net/call.h"

namespace etcdserverpb {
class WatchCreateRequest;
class WatchResponse;
}  // namespace etcdserverpb

namespace bulkhead::frontend {

// One Watch call and its watchers. Nothing is queued for a client that does not read: its watchers
// fall back to a revision, and catch up from there when it has room again.
class WatchStream final : public net::CallHandler, public WatchSink {
 public:
  WatchStream(const CallContext& context, WatchHub& hub, net::Call& call);
  ~WatchStream() override;

  void OnMessage(std::string_view message) override;
  void OnRoom() override;

  bool OnSynced(uint64_t token) override;
  void Offer(Watcher& watcher, int64_t first_revision, int64_t last_revision,
             std::string_view events) override;
  void ForEachLiveWatcher(absl::FunctionRef<void(Watcher&)> visit) override;
  bool VisitWatchers(int64_t first_id,
                     absl::FunctionRef<bool(const Watcher&)> visit) const override;
  const net::Call& call() const override { return call_; }
  void Lag(Watcher& watcher, int64_t next_revision) override;
  void Advance(Watcher& watcher, std::string_view events, int64_t next_revision,
               int64_t current_revision) override;
  void Requeue(Watcher& watcher) override;
  void CancelAsCompacted(Watcher& watcher, int64_t compact_revision) override;
  bool HasRoom() override { return call_.HasRoom(); }
  void Fail(const absl::Status& status) override { call_.Finish(status); }
  void CancelForbidden(const RangeSet& readable) override;
  void DemandLogin() override;

 private:
  struct Waiting;

  // Whether the first waiting request, a create, still awaits the check of its caller. Starts the
  // check if necessary.
  bool AwaitsCheck();
  void OnChecked(const Reply& reply);
  void ActAs(const std::string& user);
  std::string DescribeDenial() const;
  void Create(const etcdserverpb::WatchCreateRequest& request, std::string refusal);
  void Cancel(int64_t id, const std::string& reason = {});
  void ReportProgress();
  void OnProgressTick();
  bool IsCaughtUp(const Watcher& watcher) const;
  void PauseIfBusy();

  // Takes a watcher out of the hub, before it is destroyed.
  void Detach(Watcher& watcher);
  void EndLag(Watcher& watcher, Watcher::State state);
  // Gives parked watchers to the hub's CatchUps, if the client has room.
  void Unpark();

  void SendEvents(Watcher& watcher, int64_t revision, std::string_view events);
  void Send(int64_t revision, int64_t id, std::string_view rest = {}, std::string_view events = {});

  const CallContext& context_;
  WatchHub& hub_;
  net::Call& call_;
  std::string user_;  // Whose rights the watchers depend on. Empty until the caller has a name.
  PoolShare share_;
  absl::btree_map<int64_t, std::unique_ptr<Watcher>> watchers_;
  int64_t next_id_ = 0;
  std::list<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  RequestCharge kept_{call_.account()};
  uint64_t synced_token_ = 0;
  Request check_;
  std::unique_ptr<WatchRights::Check> checking_;  // While `check_` is active.
  size_t lagging_ = 0;
  // The lagging watchers that the hub's CatchUps does not have. They take turns, by id.
  absl::btree_set<int64_t> parked_;
  int64_t unparked_last_ = 0;
  // Watchers that are not lagging but may still fail IsCaughtUp. A progress request checks only
  // these, rather than every watcher.
  absl::btree_set<int64_t> maybe_not_caught_up_;
  Timer progress_timer_;
  WatchMeter meter_;
};

void AddWatchService(Methods& methods, WatchHub& hub);

}  // namespace bulkhead::frontend
