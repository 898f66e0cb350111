#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "daemons/proxy/services/feed.h"
#include "proto/etcd/watch.pb.h"
#include "shared/net/account.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// One client's Watch call. As in a front end, nothing is queued for a client that does not read:
// its watchers fall back to a revision, and catch up from there when it has room again.
class WatchStream final : public net::CallHandler, private WatchClient {
 public:
  WatchStream(WatchHub& hub, net::Call& call);
  ~WatchStream() override;

  void OnMessage(std::string_view message) override;
  void OnRoom() override;

 private:
  void Offer(Watcher& watcher, std::string_view header, std::string_view events,
             int64_t last_revision) override;
  void OnProgressNotify(const Watcher& watcher) override;
  void OnCaughtUp(const Watcher& watcher) override;
  void OnCanceled(Watcher& watcher, const etcdserverpb::WatchResponse& cause) override;
  void Cancel(int64_t id, const std::string& reason) override;
  void Fail(const absl::Status& status) override { call_.Finish(status); }

  // Takes the watcher off its feed, to go on from its next revision on a private feed.
  void Lag(Watcher& watcher);
  void Check();
  void OnChecked(const absl::Status& status, std::string_view answer);
  void Create(const std::string& refusal, int64_t revision);
  void Detach(Watcher& watcher);
  void StartCatchUps();
  void AskProgress();
  void ReportProgress();
  void PauseIfBusy();
  void Send(int64_t revision, int64_t id, const etcdserverpb::WatchResponse& rest = {});

  WatchHub& hub_;
  net::Call& call_;
  const Caller caller_;
  size_t own_weight_ = 0;
  size_t& connection_weight_;
  std::map<int64_t, Watcher> watchers_;
  int64_t next_id_ = 0;
  int64_t revision_ = 0;  // The highest that the client has been told.

  // The create request that a member is checking. No other request is read meanwhile.
  etcdserverpb::WatchCreateRequest creating_;
  WatchSpec spec_;
  Rpc check_;
  net::Charge check_charge_;

  std::list<int64_t> lagging_;     // Waiting for a private feed.
  std::set<int64_t> catching_up_;  // Reading from a private feed.

  std::weak_ptr<void> progress_ticket_;
  bool progress_again_ = false;
  const std::shared_ptr<Timer> progress_timer_;
};

}  // namespace bulkhead::proxy
