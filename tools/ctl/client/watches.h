#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "proto/etcd/watch.pb.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// A set of watches on one stream. If the connection fails, each watch resumes at another endpoint,
// after the last revision that it delivered. For one thread.
class Watches {
 public:
  struct Update {
    size_t watch;  // Counted from 0 in the order of Add.
    // Events, progress, or the watch's end. If it was refused or failed, there is no cluster id.
    etcdserverpb::WatchResponse response;
  };

  // The watches end if for `leaderless_max` every member reached has no leader.
  explicit Watches(Client& client, Duration leaderless_max = Duration::max())
      : client_(client), leaderless_max_(leaderless_max) {}

  void Add(const etcdserverpb::WatchCreateRequest& request);
  void RequestProgress();
  // Waits for about kWakeInterval, and returns nothing if no update came.
  std::optional<Update> Next();

  // Why a watch ended.
  static absl::Status Reason(const etcdserverpb::WatchResponse& response);

 private:
  struct Watch {
    size_t number;
    etcdserverpb::WatchCreateRequest request;  // With the revision to go on from.
    std::optional<int64_t> id{};               // On the present stream.
  };

  void Create(const Watch& watch);
  void SendProgressRequest();
  void OnResponse(etcdserverpb::WatchResponse response);
  void OnCreated(const etcdserverpb::WatchResponse& response);
  void OnStreamEnded(const absl::Status& status);
  bool SignInAgain(absl::string_view error);
  void Fail(std::list<Watch>::iterator watch, absl::string_view reason);

  Client& client_;
  const Duration leaderless_max_;
  std::unique_ptr<BlockingStream> stream_;
  std::list<Watch> watches_;
  std::deque<Update> updates_;  // At most one for each watch.
  size_t added_ = 0;
  bool wants_progress_ = false;
  int sign_ins_ = 0;  // Since a watch was last accepted.
  std::optional<TimePoint> leaderless_since_;
};

}  // namespace bulkhead::ctl
