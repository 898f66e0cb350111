#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> ServingFlags() {
  return {
      Plain("listen-client-urls", "http://localhost:2379", &Settings::listen_client_urls,
            "Where to serve clients."),
      Plain("listen-client-http-urls", "", &Settings::listen_client_http_urls,
            "Serve HTTP here, and only gRPC on the client URLs."),
      Urls(Plain("advertise-client-urls", "http://localhost:2379", &Config::advertise_client_urls,
                 "How clients reach this member.")),
      Plain("max-txn-ops", "128", &Config::max_txn_ops, "Operations allowed in a transaction."),
      Plain("max-request-bytes", "1572864", &Config::max_request_bytes, "The largest write."),
      Plain("max-concurrent-streams", "4294967295", &Config::max_concurrent_streams,
            "Calls allowed at once on a connection."),
      Between(1, int64_t{1} << 30,
              Plain("max-connections", "50000", &Config::max_connections,
                    "Client connections allowed in each front end.")),
      Between(1, int64_t{1} << 40,
              Plain("max-watchers", "2000000", &Config::max_watchers,
                    "Watchers allowed in each front end, and half as many on one connection.")),
      Between(16 << 20, int64_t{1} << 50,
              Plain("max-inflight-bytes", "536870912", &Config::max_inflight_bytes,
                    "Bytes of unanswered requests allowed in each front end, and again of partial "
                    "requests and unread responses.")),
      ZeroIfNegative(Plain("grpc-keepalive-min-time", "5s", &Config::grpc_keepalive_min_time,
                           "Disconnect a client that pings more often.")),
      ZeroIfNegative(Plain("grpc-keepalive-interval", "2h", &Config::grpc_keepalive_interval,
                           "Ping a connection that is silent this long. 0 never does.")),
      ZeroIfNegative(Plain("grpc-keepalive-timeout", "20s", &Config::grpc_keepalive_timeout,
                           "Close it if that ping gets no answer in this time.")),
      Plain("socket-reuse-port", "false", &Settings::socket_reuse_port,
            "Set SO_REUSEPORT on the listening sockets.")
          .WithYamlKey("socket-options.reuse-port"),
      ZeroIfNegative(Plain("watch-progress-notify-interval", "10m",
                           &Config::watch_progress_notify_interval,
                           "Time between progress notifications.")),
      Plain("enable-grpc-gateway", "true", &Config::enable_grpc_gateway,
            "Serve the API as JSON under /v3/."),
      Plain("cors", "", &Config::cors, "Other origins whose web pages may call. * allows all."),
      Plain("host-whitelist", "", &Config::host_whitelist,
            "Host names accepted in plain HTTP requests. * allows all. Without it, only browsers "
            "are checked."),
  };
}

}  // namespace bulkhead::supervisor
