// Keeps web pages out, unless the flags let them in. A page can reach a port in three ways: by a
// cross-origin request, by a WebSocket, and by DNS rebinding, which makes the port its own origin.

#include <absl/strings/match.h>

#include <algorithm>

#include "shared/base/ip_address.h"
#include "shared/base/status.h"
#include "shared/gateway/gateway.h"
#include "shared/gateway/plain_error.h"
#include "shared/gateway/websocket.h"
#include "shared/net/grpc_wire.h"

namespace bulkhead::gateway {
namespace {

bool SameName(std::string_view a, std::string_view b) {
  return absl::EqualsIgnoreCase(ToAbsl(a), ToAbsl(b));
}

bool Lists(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::any_of(
      list, [item](const std::string& entry) { return entry == "*" || entry == item; });
}

std::string_view WithoutPort(std::string_view host) {
  if (host.starts_with('[')) {
    const size_t end = host.find(']');
    return end == std::string_view::npos ? host : host.substr(1, end - 1);
  }
  return host.find(':') == host.rfind(':') ? host.substr(0, host.find(':')) : host;
}

// The host and port.
std::string_view AuthorityOf(std::string_view url) {
  if (const size_t end = url.find("://"); end != std::string_view::npos) url.remove_prefix(end + 3);
  return url.substr(0, url.find('/'));
}

// Only a POST or a WebSocket reaches the store, and a browser puts an Origin on each. A page can
// choose the User-Agent of a POST, but not that of a WebSocket. Some tools call themselves Mozilla
// too, but ask for no language.
bool IsFromBrowser(const net::HttpRequest& request) {
  const bool mozilla = request.Header("user-agent").value_or("").starts_with("Mozilla/");
  if (request.Header("sec-fetch-site")) return true;
  if (request.Header("origin")) return mozilla || !IsWebSocketUpgrade(request);
  return mozilla && request.Header("accept-language");
}

bool IsForeign(const net::HttpRequest& request, std::string_view origin) {
  const std::string_view ours = request.Header("host").value_or("");
  const std::string_view theirs = AuthorityOf(origin);
  if (IsFromBrowser(request)) {
    return !SameName(theirs, ours) || (request.is_tls && !origin.starts_with("https://"));
  }
  // A WebSocket library makes an origin up, from the host that it dials or from its own.
  const std::string_view host = WithoutPort(theirs);
  return !SameName(host, WithoutPort(ours)) && host != "localhost" && host != "127.0.0.1" &&
         host != "::1";
}

class AccessControl {
 public:
  AccessControl(AccessRules rules, net::HttpService inner)
      : rules_(std::move(rules)), inner_(std::move(inner)) {
    for (const std::string& url : rules_.own_urls)
      own_hosts_.emplace_back(WithoutPort(AuthorityOf(url)));
  }

  std::unique_ptr<net::HttpHandler> operator()(net::HttpExchange& exchange) const {
    const net::HttpRequest& request = exchange.request();
    const std::string_view origin = request.Header("origin").value_or("");
    const bool invited = Lists(rules_.cors, origin);
    if (!invited && !origin.empty() && IsForeign(request, origin)) {
      RespondPlainError(exchange, 403,
                        "The Origin header " + net::Quote(origin) +
                            " is not in --cors, which keeps other sites' pages out.\n");
      return nullptr;
    }
    const std::string_view host = WithoutPort(request.Header("host").value_or(""));
    if (!AcceptsHost(request, host, invited)) {
      RespondPlainError(exchange, 421,
                        "The Host header " + net::Quote(host) +
                            " is not in --host-whitelist, which guards against DNS rebinding.\n");
      return nullptr;
    }
    if (invited) AddCorsHeaders(exchange, Lists(rules_.cors, "*") ? "*" : origin);
    if (request.method != "OPTIONS") return inner_(exchange);
    exchange.Respond(200, "", "");
    return nullptr;
  }

 private:
  static void AddCorsHeaders(net::HttpExchange& exchange, std::string_view origin) {
    exchange.AddHeader("Access-Control-Allow-Headers", "accept, content-type, authorization");
    exchange.AddHeader("Access-Control-Allow-Methods", "POST, GET, OPTIONS, PUT, DELETE");
    exchange.AddHeader("Access-Control-Allow-Origin", std::string(origin));
  }

  bool AcceptsHost(const net::HttpRequest& request, std::string_view host, bool invited) const {
    // Under TLS the browser has checked our name, so rebinding gains nothing.
    if (request.is_tls) return true;
    if (!rules_.host_whitelist.empty()) return Lists(rules_.host_whitelist, host);
    if (invited || !IsFromBrowser(request)) return true;
    // Rebinding needs a name whose DNS the page's author controls.
    return !ParseIpLiteral(host).empty() ||
           std::ranges::any_of(own_hosts_, [host](const auto& own) { return SameName(own, host); });
  }

  AccessRules rules_;
  std::vector<std::string> own_hosts_ = {"localhost"};
  net::HttpService inner_;
};

}  // namespace

net::HttpService WithAccessControl(AccessRules rules, net::HttpService inner) {
  return AccessControl(std::move(rules), std::move(inner));
}

}  // namespace bulkhead::gateway
