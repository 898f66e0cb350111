#include "shared/base/quote.h"
#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {
namespace {

// etcd takes any word but "extensive" for "basic".
Flag Level(Flag boolean) {
  Flag flag = Either("basic", "extensive", std::move(boolean));
  flag.set = [set = std::move(flag.set)](std::string_view value, Settings& settings,
                                         Warnings& warnings) {
    if (set(value, settings, warnings).ok()) return absl::OkStatus();
    warnings.push_back("--metrics is " + Quote(value) + ", not extensive, so basic is used");
    return set("basic", settings, warnings);
  };
  return flag;
}

}  // namespace

std::vector<Flag> MonitoringFlags() {
  return {
      Plain("listen-metrics-urls", "", &Settings::listen_metrics_urls,
            "Also serve /metrics and the health routes here."),
      Level(Plain("metrics", "basic", &Config::extensive_metrics,
                  "basic, or extensive to add a histogram of each gRPC method's latency.")),
      ZeroIfNegative(Plain("warning-apply-duration", "100ms", &Config::warning_apply_duration,
                           "Warn of an entry that takes longer to apply.")),
      ZeroIfNegative(Plain("warning-unary-request-duration", "300ms",
                           &Config::warning_unary_request_duration,
                           "Warn of a request that takes longer to answer.")),
      Plain("enable-distributed-tracing", "false", &Config::enable_distributed_tracing,
            "Export traces over OTLP."),
      Plain("distributed-tracing-address", "localhost:4317", &Config::distributed_tracing_address,
            "The collector's host and port."),
      Plain("distributed-tracing-service-name", "etcd", &Config::distributed_tracing_service_name,
            "The service that spans name. Use one for the whole cluster."),
      Plain("distributed-tracing-instance-id", "", &Config::distributed_tracing_instance_id,
            "Tells this member's spans from the others'."),
      ZeroIfNegative(Plain(
          "distributed-tracing-sampling-rate", "0", &Config::distributed_tracing_sampling_rate,
          "Requests traced in a million, besides those that their clients trace.")),
  };
}

}  // namespace bulkhead::supervisor
