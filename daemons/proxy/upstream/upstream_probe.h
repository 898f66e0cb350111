#pragma once

#include <functional>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"

namespace bulkhead::proxy {

// Whether the member in use can serve a linearizable read. A refusal for lack of permission counts
// as success.
void CheckHealth(Upstream& upstream, Rpc& rpc, std::function<void(const absl::Status&)> done);

// Fails over from a member that is connected but of no use: frozen, cut off or a learner. With
// --endpoints-auto-sync-interval it also keeps the endpoints equal to the member list.
class UpstreamProbe {
 public:
  explicit UpstreamProbe(Upstream& upstream);

 private:
  void Check();
  void Sync();
  void OnMembers(const absl::Status& status, std::string_view bytes);

  Upstream& upstream_;
  Rpc check_;
  Timer check_timer_;
  Rpc sync_;
  Timer sync_timer_;
  bool sync_failing_ = false;
};

}  // namespace bulkhead::proxy
