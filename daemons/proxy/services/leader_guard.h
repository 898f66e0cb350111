#pragma once

#include <set>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// Ends the streams that require a leader when a member would. For them all it keeps one such stream
// open, with no watcher on it.
class LeaderGuard {
 public:
  explicit LeaderGuard(Upstream& upstream)
      : loop_(upstream.loop()),
        rpc_(upstream, OnFailover::kEnd),
        timer_(loop_, [this] { Open(); }) {}

  void Add(net::Call& call);
  void Remove(net::Call& call);

 private:
  void Open();
  void OnEnd(const absl::Status& status);

  EventLoop& loop_;
  std::set<net::Call*> calls_;
  Rpc rpc_;
  Timer timer_;
  TimePoint opened_at_;
  int failures_ = 0;
};

}  // namespace bulkhead::proxy
