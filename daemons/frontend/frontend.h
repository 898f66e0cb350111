#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "daemons/frontend/backend/upgrade_hold.h"
#include "daemons/frontend/core.h"
#include "daemons/frontend/report/audit_file.h"
#include "shared/control/daemon.h"
#include "shared/net/server.h"
#include "shared/tls/server_context.h"

namespace bulkhead::frontend {

// One front end: every service, on every client port.
class Frontend {
 public:
  // Clients wait in the sockets' queues until the member has published its name through the log,
  // which shows that it has a quorum and has caught up. Then `on_ready` is called. The metrics
  // ports are served from the start.
  Frontend(EventLoop& loop, const Config& config, uint64_t session,
           std::vector<control::Listener> listeners, std::function<void()> on_ready);

  ipc::Endpoint& endpoint() { return core_; }
  UpgradeHold& upgrade_hold() { return upgrade_hold_; }
  tls::ServerContext& tls() { return tls_; }

  // After a reload.
  void OnLiveSettings();

  // Lets the requests in flight finish, and sends streams to other members. A `grace` of zero
  // selects a short default.
  void Stop(Duration grace, std::function<void()> done);

 private:
  void OnRole();
  void Publish();
  void OnPublished(const absl::Status& status);
  void AwaitKeyCleaner(const std::function<void()>& done);
  net::Services ServicesFor(const control::Listener& listener);

  EventLoop& loop_;
  const Config& config_;
  AuditFile audit_file_;
  Core core_;
  UpgradeHold upgrade_hold_{loop_, core_.member, core_.requests};
  net::HttpService client_http_;
  net::HttpService metrics_http_;
  std::vector<control::Listener> listeners_;
  std::function<void()> on_ready_;
  Request publication_;
  Timer publish_timer_;
  std::optional<Timer> stop_timer_;
  bool has_role_ = false;
  tls::ServerContext tls_;
  net::Server server_;  // Last, so that its handlers are destroyed before what they use.
};

}  // namespace bulkhead::frontend
