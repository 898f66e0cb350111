#include "daemons/frontend/report/slow_calls.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>
#include <utility>

#include "daemons/frontend/caller/credentials.h"
#include "shared/base/log.h"
#include "shared/metrics/operations.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::frontend {
namespace {

using metrics::DurationText;

const metrics::Counter slow_requests("bulkhead_slow_requests_total",
                                     "Calls that took over --warning-unary-request-duration.");

std::string Describe(const Request& request) {
  const Route route = request.route();
  if (request.envelope().empty()) return {};
  if (route == Route::kPropose) return DescribeEntry(request.envelope());
  const bool is_read = route == Route::kLinearRead || route == Route::kLocalQuery;
  return is_read ? DescribeQuery(request.envelope()) : "";
}

std::string Stages(const RequestMeter::Times& times, TimePoint called, TimePoint now) {
  const TimePoint started = std::min(times.started, now);
  const TimePoint sent = std::min(times.sent, now);
  const TimePoint answered = std::min(times.answered, now);
  return absl::StrCat("receiving ", DurationText(started - called), ", queued ",
                      DurationText(sent - started), ", cluster ", DurationText(answered - sent),
                      ", responding ", DurationText(now - answered));
}

}  // namespace

void SlowCalls::Report(std::string_view path, const net::CallNotes& notes,
                       const absl::Status& status) {
  slow_requests.Add();
  const TimePoint now = loop_.now();
  const auto suppressed = throttle_.Admit(now);
  if (!suppressed) return;
  const net::Call& call = *notes.call;
  const auto* asking = dynamic_cast<const AskingHandler*>(notes.handler);
  const auto write = [path = std::string(path), took = now - notes.started,
                      stages = asking ? Stages(asking->request().times(), notes.started, now) : "",
                      request = asking ? Describe(asking->request()) : "",
                      remote = call.account() ? call.account()->address() : "",
                      common_name = std::string(CommonNameOf(call)),
                      request_bytes = notes.request_bytes, response_bytes = notes.response_bytes,
                      code = status.code(), suppressed = *suppressed](std::string_view user) {
    log::Warn("request stats", {{"time spent", DurationText(took)},
                                {"stages", stages},
                                {"remote", remote},
                                {"user", user},
                                {"common name", common_name},
                                {"request", request},
                                {"response type", path},
                                {"request size", request_bytes},
                                {"response size", response_bytes},
                                {"code", net::CodeName(code)},
                                {"suppressed", suppressed}});
  };
  member_.auth_enabled() ? user_names_.Find(call, write) : write("");
}

}  // namespace bulkhead::frontend
