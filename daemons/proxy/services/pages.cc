#include "daemons/proxy/services/pages.h"

#include <absl/strings/str_cat.h>

#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>

#include "daemons/proxy/endpoints/fetch.h"
#include "daemons/proxy/upstream/upstream_probe.h"
#include "shared/gateway/json_encoder.h"
#include "shared/metrics/exposition.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::proxy {
namespace {

constexpr std::string_view kText = "text/plain; charset=utf-8";

class HealthPage : public net::HttpHandler {
 public:
  HealthPage(Upstream& upstream, net::HttpExchange& exchange) : rpc_(upstream) {
    CheckHealth(upstream, rpc_, [&exchange](const absl::Status& status) {
      std::string body =
          absl::StrCat(R"({"health":")", status.ok() ? "true" : "false", R"(","reason":)");
      gateway::AppendJsonString(status.ok() ? "" : absl::StrCat("GET ERROR:", status.message()),
                                body);
      exchange.Respond(status.ok() ? 200 : 503, "application/json", body + "}");
    });
  }

 private:
  Rpc rpc_;
};

// One fetch of the member's metrics runs at a time, and answers every request that is waiting.
struct MetricsWaiters {
  std::set<net::HttpExchange*> waiting;
  bool fetching = false;
};

class MemberMetricsPage : public net::HttpHandler {
 public:
  MemberMetricsPage(Upstream& upstream, const std::shared_ptr<MetricsWaiters>& waiters,
                    net::HttpExchange& exchange)
      : waiters_(waiters), exchange_(exchange) {
    waiters->waiting.insert(&exchange);
    if (std::exchange(waiters->fetching, true)) return;
    std::thread([&upstream, waiters, url = upstream.current()] {
      upstream.loop().Post([waiters, url,
                            body = Fetch(url, upstream.options().dial_tls, "/metrics")] {
        waiters->fetching = false;
        for (net::HttpExchange* each : std::exchange(waiters->waiting, {})) {
          if (body.ok()) {
            each->Respond(200, metrics::kExpositionType, *body);
          } else {
            each->Respond(502, kText, absl::StrCat(url.text, ": ", body.status().message(), "\n"));
          }
        }
      });
    }).detach();
  }
  ~MemberMetricsPage() override { waiters_->waiting.erase(&exchange_); }

 private:
  const std::shared_ptr<MetricsWaiters> waiters_;
  net::HttpExchange& exchange_;
};

}  // namespace

net::HttpService WithPages(Upstream& upstream, net::HttpService next) {
  return [&upstream, next = std::move(next), waiters = std::make_shared<MetricsWaiters>()](
             net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
    const std::string& path = exchange.request().path;
    if (path == "/health" || path == "/proxy/health")
      return std::make_unique<HealthPage>(upstream, exchange);
    if (path == "/metrics") return std::make_unique<MemberMetricsPage>(upstream, waiters, exchange);
    if (path == "/proxy/metrics") {
      metrics::Reading reading = metrics::ReadMember();
      net::AddUnusedCodes(reading.values);
      exchange.Respond(200, metrics::kExpositionType, metrics::Exposition(std::move(reading)));
      return nullptr;
    }
    if (next) return next(exchange);
    exchange.Respond(404, kText, "404 page not found\n");
    return nullptr;
  };
}

}  // namespace bulkhead::proxy
