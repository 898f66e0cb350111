#include <algorithm>

#include "shared/gateway/gateway.h"
#include "shared/gateway/plain_error.h"
#include "shared/net/grpc_wire.h"

namespace bulkhead::gateway {
namespace {

// An empty list allows everything, as "*" does.
bool Allows(const std::vector<std::string>& list, std::string_view item) {
  return list.empty() || std::any_of(list.begin(), list.end(), [item](const std::string& entry) {
           return entry == "*" || entry == item;
         });
}

std::string_view WithoutPort(std::string_view host) {
  if (host.starts_with('[')) {
    const size_t end = host.find("]:");
    return end == std::string_view::npos ? host : host.substr(1, end - 1);
  }
  return host.find(':') == host.rfind(':') ? host.substr(0, host.find(':')) : host;
}

void AddCorsHeaders(const std::vector<std::string>& cors, net::HttpExchange& exchange) {
  const std::string_view origin =
      Allows(cors, "*") ? "*" : exchange.request().Header("origin").value_or("");
  if (origin.empty() || !Allows(cors, origin)) return;
  exchange.AddHeader("Access-Control-Allow-Headers", "accept, content-type, authorization");
  exchange.AddHeader("Access-Control-Allow-Methods", "POST, GET, OPTIONS, PUT, DELETE");
  exchange.AddHeader("Access-Control-Allow-Origin", std::string(origin));
}

}  // namespace

net::HttpService WithAccessControl(std::vector<std::string> cors,
                                   std::vector<std::string> host_whitelist,
                                   net::HttpService inner) {
  return [cors = std::move(cors), hosts = std::move(host_whitelist), inner = std::move(inner)](
             net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
    const std::string_view host = WithoutPort(exchange.request().Header("host").value_or(""));
    // Under TLS the browser has checked our name, so rebinding gains nothing.
    if (!exchange.request().is_tls && !Allows(hosts, host)) {
      RespondPlainError(exchange, 421,
                        "The Host header " + net::Quote(host) +
                            " is not in --host-whitelist, which guards against DNS rebinding.\n");
      return nullptr;
    }
    AddCorsHeaders(cors, exchange);
    if (exchange.request().method != "OPTIONS") return inner(exchange);
    exchange.Respond(200, "", "");
    return nullptr;
  };
}

}  // namespace bulkhead::gateway
