#include "daemons/frontend/frontend.h"

#include "daemons/frontend/http/http_routes.h"
#include "daemons/frontend/http/monitoring_routes.h"
#include "daemons/frontend/services/services.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/log.h"
#include "shared/gateway/gateway.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::frontend {
namespace {

const metrics::Gauge connections("bulkhead_client_connections",
                                 "Open connections to the client and metrics ports.");

constexpr Duration kDrainTime = std::chrono::seconds(2);
// Within what the supervisor allows after the drain.
constexpr Duration kKeyCleanupTime = std::chrono::seconds(10);
constexpr Duration kStopPollPause = std::chrono::milliseconds(20);

net::ServerOptions OptionsFrom(const Config& config) {
  return {.message_bytes_max = config.MessageBytesMax(),
          .concurrent_streams_max = static_cast<uint32_t>(config.max_concurrent_streams),
          .ping_interval_min = config.grpc_keepalive_min_time,
          .keepalive_interval = config.grpc_keepalive_interval,
          .keepalive_timeout = config.grpc_keepalive_timeout,
          .connections_max = config.max_connections,
          .buffered_bytes_max = config.max_inflight_bytes};
}

// The supervisor has checked the keys, but they may have gone since. Clients with a certificate,
// and all clients while auth is off, can still be served.
auth::TokenScheme LoadTokenScheme(const Config& config) {
  absl::StatusOr<auth::TokenScheme> scheme = auth::TokenScheme::Load(config.auth_token);
  if (scheme.ok()) return *std::move(scheme);
  log::Error("cannot use --auth-token, so every login and token will be refused",
             {{"error", scheme.status()}});
  return {};
}

// A revision derived from the clock. It rises faster than a cluster can write, so that a later
// restore begins above every revision that an earlier restore has served. It has at most 14 digits
// until 2057, which Lua and JavaScript still print exactly.
int64_t ClockRevision() {
  using std::chrono::January;
  const std::chrono::sys_days epoch = January / 1 / 2026;
  return (std::chrono::system_clock::now() - epoch) / std::chrono::microseconds(10);
}

}  // namespace

Frontend::Frontend(EventLoop& loop, const Config& config, uint64_t session,
                   std::vector<control::Listener> listeners, std::function<void()> on_ready)
    : loop_(loop),
      config_(config),
      audit_file_(session),
      core_(loop, config, session, LoadTokenScheme(config), [this] { OnRole(); }),
      listeners_(std::move(listeners)),
      on_ready_(std::move(on_ready)),
      publication_(core_.requests, [this](const Reply& reply) { OnPublished(reply.status); }),
      publish_timer_(loop, [this] { Publish(); }),
      tls_(loop, config.client_tls, tls::Side::kClient),
      server_(loop, OptionsFrom(config)) {
  core_.links.applied = ipc::AppliedState::Map();
  loop.AtTurnEnd([this] { connections.Set(server_.ledger().connections); });
  core_.reports.audit.set_sink([this](std::string lines) { audit_file_.Write(std::move(lines)); });
  audit_file_.Configure(config);
  AddKvService(core_.methods);
  AddWatchService(core_.methods, core_.hub);
  AddLeaseService(core_.methods);
  AddClusterService(core_.methods);
  AddMaintenanceService(core_.methods, core_.health);
  AddAuthService(core_.methods);
  AddOperationsService(core_.methods);
  AddLockService(core_.methods, core_.key_cleaner, core_.waiters);
  AddElectionService(core_.methods, core_.key_cleaner, core_.waiters);
  core_.methods.MarkUrgent("/etcdserverpb.Lease/LeaseKeepAlive");
  core_.methods.MarkUrgent("/grpc.health.v1.Health/Check");

  net::HttpService json;
  if (config.enable_grpc_gateway)
    json = gateway::MakeJsonService(loop, core_.methods.table(), config.MessageBytesMax());
  const MemberState& member = core_.member;
  const auto health_routes = [&](net::HttpService gateway) {
    return MakeHealthRoutes(loop, config, member, core_.requests, std::move(gateway));
  };
  client_http_ = gateway::WithAccessControl(
      {config.cors, config.host_whitelist, config.advertise_client_urls},
      WithMetrics(config, member, WithDebugPages(member, health_routes(std::move(json)))));
  metrics_http_ = WithMetrics(config, member, health_routes(nullptr));

  // Probes must get an answer from a member that is still waiting for its quorum.
  for (control::Listener& listener : std::exchange(listeners_, {})) {
    if (listener.kind == control::ListenerKind::kMetrics) {
      server_.Serve(std::move(listener.socket), ServicesFor(listener));
    } else {
      listeners_.push_back(std::move(listener));
    }
  }

  // Otherwise a diverged member would never open its ports to say what is wrong.
  publication_.AllowWhileDiverged();
  // A snapshot may include it, and a member that has caught up should not wait for a timeout.
  publication_.MarkIdempotent();
}

void Frontend::OnLiveSettings() {
  core_.reports.audit.Flush();
  audit_file_.Configure(config_);
}

void Frontend::OnRole() {
  if (!std::exchange(has_role_, true)) Publish();
}

void Frontend::Publish() {
  if (config_.member_was_ready) return OnPublished(absl::OkStatus());
  membershippb::ClusterMemberAttrSetRequest request;
  request.set_member_id(core_.member.role().member_id);
  request.set_clock_revision(ClockRevision());
  request.mutable_member_attributes()->set_name(config_.name);
  request.mutable_member_attributes()->mutable_client_urls()->Assign(
      config_.advertise_client_urls.begin(), config_.advertise_client_urls.end());
  const absl::Status status = publication_.Start(
      Route::kPropose, etcdserverpb::InternalRaftRequest::kClusterMemberAttrSetFieldNumber,
      request.SerializeAsString());
  if (!status.ok()) OnPublished(status);
}

void Frontend::OnPublished(const absl::Status& status) {
  if (!status.ok()) {
    log::Warn("still waiting for the cluster before serving clients", {{"error", status}});
    return publish_timer_.StartAfter(config_.heartbeat_interval);
  }
  for (control::Listener& listener : std::exchange(listeners_, {})) {
    server_.Serve(std::move(listener.socket), ServicesFor(listener));
  }
  on_ready_();
}

net::Services Frontend::ServicesFor(const control::Listener& listener) {
  using enum control::ListenerKind;
  const control::ListenerKind kind = listener.kind;
  const net::HttpService* http = kind == kMetrics ? &metrics_http_ : &client_http_;
  return {.grpc = kind == kMetrics || kind == kClientHttp ? nullptr : &core_.methods.table(),
          .http = kind == kClientGrpc ? nullptr : http,
          .tls = listener.schemes == control::Schemes::kPlain ? nullptr : &tls_,
          .plain_too = listener.schemes == control::Schemes::kBoth};
}

void Frontend::Stop(Duration grace, std::function<void()> done) {
  listeners_.clear();
  server_.Drain(grace == Duration{} ? kDrainTime : grace,
                [this, done = std::move(done)] { AwaitKeyCleaner(done); });
  core_.methods.EndStreams();
}

void Frontend::AwaitKeyCleaner(const std::function<void()>& done) {
  if (core_.key_cleaner.size() == 0) return done();
  const TimePoint deadline = loop_.now() + kKeyCleanupTime;
  stop_timer_.emplace(loop_, [this, deadline, done] {
    if (core_.key_cleaner.size() == 0) return done();
    if (loop_.now() < deadline) return stop_timer_->StartAfter(kStopPollPause);
    log::Warn("leaving the keys of abandoned Lock or Campaign calls to the next front end, if any",
              {{"calls", core_.key_cleaner.size()}});
    done();
  });
  stop_timer_->StartAfter(kStopPollPause);
}

}  // namespace bulkhead::frontend
