#include "daemons/frontend/http/http_routes.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>
#include <map>

#include "daemons/frontend/http/monitoring_routes.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/api/versions.h"
#include "shared/auth/caller.h"
#include "shared/base/status.h"

namespace bulkhead::frontend {
namespace {

constexpr std::string_view kText = "text/plain; charset=utf-8";

void RespondError(net::HttpExchange& exchange, int status, const std::string& text) {
  exchange.AddHeader("X-Content-Type-Options", "nosniff");
  exchange.Respond(status, kText, text + "\n");
}

bool Excludes(const net::HttpRequest& request, std::string_view name) {
  const std::vector<std::string> excluded = request.Query("exclude");
  return std::find(excluded.begin(), excluded.end(), name) != excluded.end();
}

// A certificate identifies no user in JSON requests. While auth is on, etcd refuses such a request
// if its certificate has a common name, so that the client cannot assume that the name was used.
bool RefuseCommonName(const Config& config, const MemberState& member,
                      net::HttpExchange& exchange) {
  if (!member.auth_enabled() || !config.client_tls.client_cert_auth ||
      exchange.request().common_name.empty()) {
    return false;
  }
  RespondError(exchange, 400,
               "CommonName of client sending a request against gateway will be ignored and not "
               "used as expected");
  return true;
}

// Shows that the member can answer a read, within the request timeout.
class Probe {
 public:
  using Done = std::function<void(const absl::Status&)>;

  Probe(EventLoop& loop, RequestTable& requests, Duration timeout, net::Account& account)
      : timeout_(timeout),
        request_(
            requests, [this](const Reply& reply) { End(reply.status); }, &account,
            Urgency::kUrgent),
        timer_(loop, [this] { End(errors::kDeadlineExceeded); }) {}

  void AllowWhileDiverged() { request_.AllowWhileDiverged(); }

  void Start(bool serializable, Done done) {
    done_ = std::move(done);
    etcdserverpb::RangeRequest range;
    range.set_key("health");
    range.set_count_only(true);
    timer_.StartAfter(timeout_);
    const absl::Status status =
        request_.Start(serializable ? Route::kLocalQuery : Route::kLinearRead,
                       auth::OwnQuery(ipcpb::Query::kRangeFieldNumber, range));
    if (!status.ok()) End(status);
  }

 private:
  void End(const absl::Status& status) {
    request_.Abandon();
    timer_.Cancel();
    std::exchange(done_, nullptr)(status);
  }

  const Duration timeout_;
  Request request_;
  Timer timer_;
  Done done_;
};

class Health : public net::HttpHandler {
 public:
  Health(const MemberState& member, EventLoop& loop, RequestTable& requests, Duration timeout,
         net::HttpExchange& exchange)
      : exchange_(exchange), probe_(loop, requests, timeout, exchange.account()) {
    const net::HttpRequest& request = exchange.request();
    const std::vector<std::string> serializable = request.Query("serializable");
    const bool local = !serializable.empty() && serializable.front() == "true";
    if (member.diverged()) {
      Report(errors::kDiverged.text);
    } else if (member.store().no_space_alarm != 0 && !Excludes(request, "NOSPACE")) {
      Report("ALARM NOSPACE");
    } else if (member.store().corrupt_alarm != 0 && !Excludes(request, "CORRUPT")) {
      Report("ALARM CORRUPT");
    } else if (!local && member.role().leader == 0) {
      Report("RAFT NO LEADER");
    } else {
      probe_.Start(local, [this](const absl::Status& status) {
        Report(status.ok() ? "" : absl::StrCat("RANGE ERROR:", status.message()));
      });
    }
  }

 private:
  void Report(std::string reason) {
    CountHealth(reason.empty());
    if (reason.empty()) return exchange_.Respond(200, kText, R"({"health":"true","reason":""})");
    // An error from the store can hold a file's name.
    std::replace_if(
        reason.begin(), reason.end(), [](char c) { return c == '"' || c == '\\' || c < ' '; }, ' ');
    RespondError(exchange_, 503, absl::StrCat(R"({"health":"false","reason":")", reason, R"("})"));
  }

  net::HttpExchange& exchange_;
  Probe probe_;
};

// The checks that `path` asks for, or none if it is not under /livez or /readyz.
std::deque<std::string_view> ChecksFor(std::string_view path) {
  const std::string_view root = path.substr(0, path.find('/', 1));
  std::deque<std::string_view> checks;
  if (root == "/livez") checks = {"serializable_read"};
  if (root == "/readyz")
    checks = {"data_corruption", "serializable_read", "linearizable_read", "non_learner"};
  if (path != root)
    std::erase_if(checks,
                  [&](std::string_view name) { return name != path.substr(root.size() + 1); });
  return checks;
}

// Runs its checks at the same time, and reports them in order.
class Checks : public net::HttpHandler {
 public:
  Checks(const MemberState& member, EventLoop& loop, RequestTable& requests, Duration timeout,
         net::HttpExchange& exchange, std::deque<std::string_view> names)
      : exchange_(exchange), names_(std::move(names)) {
    std::erase_if(names_,
                  [&](std::string_view name) { return Excludes(exchange.request(), name); });
    if (names_.empty()) Respond();
    for (const std::string_view name : names_) {
      if (name == "data_corruption" && member.diverged()) {
        Record(name, errors::kDiverged.text);
      } else if (name == "data_corruption") {
        Record(name, member.store().corrupt_alarm != 0 ? "alarm activated: CORRUPT" : "");
      } else if (name == "non_learner") {
        Record(name, member.role().is_learner != 0 ? "not supported for learner" : "");
      } else {
        Probe& probe = probes_.emplace_back(loop, requests, timeout, exchange.account());
        // A failed /livez causes a restart, which cannot cure divergence. So a diverged member
        // counts as alive.
        if (exchange.request().path.starts_with("/livez")) probe.AllowWhileDiverged();
        probe.Start(name == "serializable_read",
                    [this, name](const absl::Status& status) { Record(name, status.message()); });
      }
    }
  }

 private:
  void Record(std::string_view name, absl::string_view failure) {
    CountCheck(exchange_.request().path, name, failure.empty());
    failed_ |= !failure.empty();
    lines_[name] = failure.empty() ? absl::StrCat("[+]", ToAbsl(name), " ok\n")
                                   : absl::StrCat("[-]", ToAbsl(name), " failed: ", failure, "\n");
    if (lines_.size() == names_.size()) Respond();
  }

  void Respond() {
    std::string report;
    for (const std::string_view name : names_) report += lines_[name];
    if (failed_) return RespondError(exchange_, 503, report);
    exchange_.AddHeader("X-Content-Type-Options", "nosniff");
    exchange_.Respond(200, kText,
                      exchange_.request().Query("verbose").empty() ? "ok\n" : report + "ok\n");
  }

  net::HttpExchange& exchange_;
  std::deque<std::string_view> names_;
  std::deque<Probe> probes_;
  std::map<std::string_view, std::string> lines_;  // Of the checks that have ended.
  bool failed_ = false;
};

}  // namespace

net::HttpService MakeHealthRoutes(EventLoop& loop, const Config& config, const MemberState& member,
                                  RequestTable& requests, net::HttpService gateway) {
  return [&loop, &config, &member, &requests, gateway = std::move(gateway)](
             net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
    const std::string& path = exchange.request().path;
    std::deque<std::string_view> checks = ChecksFor(path);
    if (checks.empty() && path != "/health" && path != "/version") {
      if (gateway && (path == "/v3" || path.starts_with("/v3/") || path.starts_with("/v3beta/")))
        return RefuseCommonName(config, member, exchange) ? nullptr : gateway(exchange);
      RespondError(exchange, 404, "404 page not found");
    } else if (exchange.request().method != "GET") {
      exchange.AddHeader("Allow", "GET");
      RespondError(exchange, 405, "Method Not Allowed");
    } else if (path == "/version") {
      exchange.Respond(200, "application/json", VersionJson(member.store().downgraded != 0));
    } else if (path == "/health") {
      return std::make_unique<Health>(member, loop, requests, config.RequestTimeout(), exchange);
    } else {
      return std::make_unique<Checks>(member, loop, requests, config.RequestTimeout(), exchange,
                                      std::move(checks));
    }
    return nullptr;
  };
}

}  // namespace bulkhead::frontend
