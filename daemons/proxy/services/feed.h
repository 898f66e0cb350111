#pragma once

#include <boost/intrusive/list.hpp>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "daemons/proxy/services/key_space.h"
#include "daemons/proxy/services/leader_guard.h"
#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/watch/rules.h"

namespace etcdserverpb {
class WatchResponse;
}

namespace bulkhead::proxy {

class Feed;
class WatchClient;

// What a member is asked to watch. The proxy applies filters itself, unless the watcher also wants
// progress notifications: a member sends those only for a watch that it has found quiet.
struct WatchSpec {
  auto operator<=>(const WatchSpec&) const = default;

  std::string key;
  std::string range_end;
  bool no_put = false;
  bool no_delete = false;
};

struct Watcher : boost::intrusive::list_base_hook<>, watch::Options {
  WatchClient* client = nullptr;
  WatchSpec spec;
  int64_t id = 0;
  int64_t start_revision = 0;  // As the client gave it.
  int64_t next_revision = 0;   // The client has had, or does not want, every earlier event.
  std::shared_ptr<Feed> feed;  // Null while it waits to catch up, and once it is cancelled.
};

// What a feed needs of the client's stream that a watcher is on.
class WatchClient {
 public:
  virtual ~WatchClient() = default;

  // `events` are the encoded events from the watcher's next revision to `last_revision`. The client
  // may take the watcher off its feed.
  virtual void Offer(Watcher& watcher, std::string_view header, std::string_view events,
                     int64_t last_revision) = 0;
  // The member sent its periodic progress notification.
  virtual void OnProgressNotify(const Watcher& watcher) = 0;
  // The watcher is now on a shared feed.
  virtual void OnCaughtUp(const Watcher& watcher) = 0;
  // The member cancelled the watch. The client must take the watcher off its feed.
  virtual void OnCanceled(Watcher& watcher, const etcdserverpb::WatchResponse& cause) = 0;
  // Destroys the watcher.
  virtual void Cancel(int64_t id, const std::string& reason) = 0;
  // Ends the whole stream.
  virtual void Fail(const absl::Status& status) = 0;
};

// What all watch streams share.
struct WatchHub {
  WatchHub(Upstream& upstream, const KeySpace& keys)
      : upstream(upstream), keys(keys), leader_guard(upstream) {}

  Upstream& upstream;
  const KeySpace& keys;
  LeaderGuard leader_guard;
  // The feeds that new watchers may join. Only a member can end a watch at the revision where a
  // permission is revoked, so callers with different tokens never share one.
  std::map<std::pair<Caller, WatchSpec>, Feed*> shared_feeds;
  size_t watcher_weight = 0;
};

// A feed is one watch on a member. If that member fails, it resumes on another from the same
// revision. Its watchers own it.
//
// A shared feed serves all of a caller's up-to-date watchers with the same WatchSpec, and never
// waits for a slow client. A private feed reads the past for one watcher, at its client's pace,
// until it has caught up with the shared feed.
class Feed : public std::enable_shared_from_this<Feed> {
 public:
  // It will deliver what follows `revision`.
  Feed(WatchHub& hub, Caller caller, WatchSpec spec, int64_t revision, bool is_shared);
  ~Feed();

  void Add(Watcher& watcher);
  // May destroy the feed.
  static void Remove(Watcher& watcher);

  bool is_shared() const { return is_shared_; }
  // Every event up to this has been delivered.
  int64_t revision() const { return revision_; }
  // Whether the member in use is known to have reached revision().
  bool IsConfirmed() const { return epoch_ == hub_.upstream.epoch(); }
  void Pause(bool paused);
  // Sends the member a progress request, and holds `ticket` until the answer comes.
  void AskProgress(std::shared_ptr<void> ticket);

 private:
  void Open();
  void Reopen(Duration pause);
  void OnTimer();
  void OnResponse(std::string_view bytes);
  void OnEnd(const absl::Status& status);
  void OnCanceled(const etcdserverpb::WatchResponse& response);
  void OnEvents(etcdserverpb::WatchResponse& response);
  void OnProgress(const etcdserverpb::WatchResponse& response);
  void BeginProgressRound();
  void TryToShare(bool is_current);
  // `visit` may remove the watcher that it is given.
  template <typename Visit>
  void ForEachWatcher(const Visit& visit) {
    for (auto next = watchers_.begin(); next != watchers_.end();) visit(*next++);
  }

  WatchHub& hub_;
  const std::pair<Caller, WatchSpec> key_;
  int64_t revision_;
  uint64_t epoch_;  // The Upstream::epoch in which a member last confirmed revision_.
  int64_t start_revision_min_ = 1;
  bool is_shared_;
  boost::intrusive::list<Watcher> watchers_;

  Rpc rpc_;
  bool created_ = false;
  bool paused_ = false;
  std::string fragments_;  // The events of a response that has not ended.
  Timer timer_;
  Duration progress_interval_{};
  // Tickets that wait for the progress request in flight, and tickets that came after it was sent.
  std::vector<std::shared_ptr<void>> round_;
  std::vector<std::shared_ptr<void>> next_round_;
};

}  // namespace bulkhead::proxy
