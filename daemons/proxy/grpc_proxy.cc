#include "daemons/proxy/grpc_proxy.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>

#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <utility>

#include "daemons/proxy/endpoints/endpoints.h"
#include "daemons/proxy/services/keep_alive.h"
#include "daemons/proxy/services/pages.h"
#include "daemons/proxy/services/registry.h"
#include "daemons/proxy/services/relay.h"
#include "daemons/proxy/services/watch_stream.h"
#include "daemons/proxy/upstream/upstream_probe.h"
#include "shared/api/errors.h"
#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "shared/dial/grpc_log.h"
#include "shared/gateway/gateway.h"
#include "shared/net/grpc_metrics.h"
#include "shared/net/server.h"
#include "shared/tls/self_signed.h"
#include "shared/tls/server_context.h"
#include "shared/tls/watcher.h"

namespace bulkhead::proxy {
namespace {

constexpr Duration kDrainTime = std::chrono::seconds(2);

TlsConfig DialConfig(const dial::TlsOptions& tls) {
  return {.client_cert_file = tls.cert, .client_key_file = tls.key, .trusted_ca_file = tls.cacert};
}

void WarnOfBadFiles(const absl::Status& status) {
  if (!status.ok()) log::Warn("cannot use the new TLS files", {{"error", status}});
}

}  // namespace

struct GrpcProxy::Parts {
  Parts(EventLoop& loop, const Options& options, dial::Credentials credentials)
      : loop(loop),
        options(options),
        upstream(loop, options, std::move(credentials)),
        keys(options.key_prefix),
        cache(upstream),
        hub(upstream, keys),
        keep_alives(upstream),
        registry(upstream, keys),
        probe(upstream),
        server(loop, {.message_bytes_max = options.MessageBytesMax(),
                      .concurrent_streams_max = options.max_concurrent_streams,
                      .ping_interval_min = options.keepalive_min_time,
                      .keepalive_interval = options.keepalive_interval,
                      .keepalive_timeout = options.keepalive_timeout}) {}

  void AddMethods();
  void AddMethod(const google::protobuf::MethodDescriptor& descriptor);
  absl::Status LoadListenerTls(const Url& listen_url);
  absl::Status Serve(const char* flag, const Url& url, net::Services services);

  EventLoop& loop;
  const Options& options;
  Upstream upstream;
  KeySpace keys;
  ReadCache cache;
  WatchHub hub;
  KeepAlives keep_alives;
  Registry registry;
  UpstreamProbe probe;
  std::list<Route> routes;
  net::MethodTable methods;
  net::HttpService client_http;
  net::HttpService metrics_http;
  std::optional<tls::ServerContext> listener_tls;
  std::optional<tls::Watcher> listener_files;
  std::optional<tls::Watcher> dial_files;
  net::Server server;
};

void GrpcProxy::Parts::AddMethods() {
  for (const char* name : {"etcdserverpb.KV", "etcdserverpb.Watch", "etcdserverpb.Lease",
                           "etcdserverpb.Cluster", "etcdserverpb.Maintenance", "etcdserverpb.Auth",
                           "v3lockpb.Lock", "v3electionpb.Election", "grpc.health.v1.Health"}) {
    const auto* service =
        google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(name);
    CHECK(service != nullptr);
    for (int i = 0; i < service->method_count(); ++i) AddMethod(*service->method(i));
  }
}

void GrpcProxy::Parts::AddMethod(const google::protobuf::MethodDescriptor& descriptor) {
  const std::string path =
      absl::StrCat("/", descriptor.service()->full_name(), "/", descriptor.name());
  decltype(net::Method::start) start;
  if (path == kWatchPath) {
    start = [this](net::Call& call) { return std::make_unique<WatchStream>(hub, call); };
  } else if (path == kKeepAlivePath) {
    start = [this](net::Call& call) { return keep_alives.NewHandler(call); };
  } else if (path == kMemberListPath && !options.advertise_client_url.empty()) {
    start = [this](net::Call& call) { return registry.NewMemberList(call); };
  } else {
    CHECK(!descriptor.client_streaming());
    routes.push_back(
        {.path = path,
         .response_stream = descriptor.server_streaming(),
         .translation = keys.For(path),
         .cache = path == kRangePath ? &cache : nullptr,
         .ordered = options.ordered_reads && (path == kRangePath || path == kTxnPath)});
    start = [this, &route = routes.back()](net::Call& call) {
      return NewRelay(upstream, route, call);
    };
  }
  net::Method& method = methods[path];
  method.request_stream = descriptor.client_streaming();
  method.urgent = path == kKeepAlivePath;
  method.observer = std::make_shared<net::GrpcMeter>(
      loop, path, net::GrpcMeter::Shape{method.request_stream, descriptor.server_streaming()},
      /*timed=*/false);
  method.start = [start](net::Call& call) -> std::unique_ptr<net::CallHandler> {
    if (IsUtf8(call.Metadata("client-api-version").value_or(""))) return start(call);
    call.Finish(errors::kInvalidClientApiVersion);
    return nullptr;
  };
}

absl::Status GrpcProxy::Parts::LoadListenerTls(const Url& listen_url) {
  TlsConfig config = options.listen_tls;
  std::function<void()> renew;
  if (config.auto_tls) {
    const auto folder = std::filesystem::path(options.data_dir) / "fixtures" / "proxy";
    config.cert_file = folder / "cert.pem";
    config.key_file = folder / "key.pem";
    const std::string host =
        listen_url.is_unix() || listen_url.host.empty() ? "localhost" : listen_url.host;
    const auto sign = [config, host, validity = absl::Hours(24 * 365) * options.self_signed_years] {
      return tls::KeepSelfSigned(config.cert_file, config.key_file, {host}, validity);
    };
    RETURN_IF_ERROR(sign());
    renew = [sign] { WarnOfBadFiles(sign()); };
  }
  if (config.cert_file.empty()) return absl::OkStatus();
  tls::Files files(config, {}, config.client_cert_auth);
  RETURN_IF_ERROR(files.Load());
  RETURN_IF_ERROR(listener_tls.emplace(loop, config, tls::Side::kClient).Load(files.material()));
  listener_files.emplace(loop, std::move(files), listener_tls->Loader(), tls::LogReloaded, renew);
  return absl::OkStatus();
}

absl::Status GrpcProxy::Parts::Serve(const char* flag, const Url& url, net::Services services) {
  if (url.is_secure() && !listener_tls)
    return absl::InvalidArgumentError(std::string(flag) + ": TLS needs --cert-file or --auto-tls");
  // If the proxy has a certificate, the API is served only over TLS, whatever the URL's scheme.
  if (listener_tls && (url.is_secure() || services.grpc != nullptr)) services.tls = &*listener_tls;
  absl::StatusOr<Fd> listener = Listen(flag, url);
  RETURN_IF_ERROR(listener.status());
  server.Serve(*std::move(listener), services);
  return absl::OkStatus();
}

GrpcProxy::GrpcProxy(EventLoop& loop, const Options& options) : loop_(loop), options_(options) {}

GrpcProxy::~GrpcProxy() = default;

absl::Status GrpcProxy::Start(const std::vector<discovery::Target>& targets) {
  const absl::StatusOr<Url> listen_url = ParseAddress("--listen-addr", options_.listen_addr, false);
  RETURN_IF_ERROR(listen_url.status());
  std::vector<Url> urls;
  for (const discovery::Target& target : targets) {
    RETURN_IF_ERROR(RefuseLoop(*listen_url, target.url));
    urls.push_back(target.url);
  }

  dial::QuietenGrpc();
  const TlsConfig config = DialConfig(options_.dial_tls);
  const bool verify = !options_.dial_tls.insecure_skip_tls_verify;
  tls::Files files(
      config, {.client_cert = "--cert", .client_key = "--key", .authorities = "--cacert"}, verify);
  RETURN_IF_ERROR(files.Load());
  auto credentials = dial::Credentials::Make(config, files.material(), verify);
  RETURN_IF_ERROR(credentials.status());
  parts_ = std::make_unique<Parts>(loop_, options_, *std::move(credentials));
  Parts& parts = *parts_;
  parts.upstream.SetEndpoints(urls);
  if (options_.DialsTls()) {
    parts.dial_files.emplace(
        loop_, std::move(files),
        [&parts, config, verify](const auto& changed) -> absl::StatusOr<tls::Install> {
          const auto renewed = dial::Credentials::Make(config, changed, verify);
          RETURN_IF_ERROR(renewed.status());
          return [&parts, renewed = *renewed] { parts.upstream.SetCredentials(renewed); };
        },
        tls::LogReloaded);
  }

  parts.AddMethods();
  // As on a member, a JSON request never acts as a certificate's user, because any web page can
  // send one. So --lend-cert-identity turns JSON off.
  net::HttpService json;
  if (!options_.lend_cert_identity)
    json = gateway::MakeJsonService(loop_, parts.methods, options_.MessageBytesMax());
  parts.client_http = gateway::WithAccessControl(
      {options_.cors, options_.host_whitelist, {options_.advertise_client_url}},
      WithPages(parts.upstream, std::move(json)));
  parts.metrics_http = WithPages(parts.upstream, nullptr);
  RETURN_IF_ERROR(parts.LoadListenerTls(*listen_url));
  if (!options_.metrics_addr.empty()) {
    const absl::StatusOr<Url> url = ParseAddress("--metrics-addr", options_.metrics_addr, false);
    RETURN_IF_ERROR(url.status());
    RETURN_IF_ERROR(parts.Serve("--metrics-addr", *url, {.http = &parts.metrics_http}));
  }
  return parts.Serve("--listen-addr", *listen_url,
                     {.grpc = &parts.methods, .http = &parts.client_http});
}

void GrpcProxy::Stop(std::function<void()> done) {
  parts_->registry.Withdraw(
      [this, done = std::move(done)] { parts_->server.Drain(kDrainTime, done); });
}

}  // namespace bulkhead::proxy
