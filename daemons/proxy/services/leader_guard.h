#pragma once

#include <set>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// A member that loses its leader ends the streams that require one. Feeds are shared, so they
// cannot require a leader. This keeps one empty stream open that does, and when the member ends it,
// ends the clients' streams too.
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
