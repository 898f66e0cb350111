#include "daemons/frontend/request/slow_calls.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>
#include <utility>

#include "daemons/frontend/request/credentials.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/metrics/operations.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::frontend {
namespace {

using metrics::DurationText;

constexpr Duration kUserWait = std::chrono::seconds(1);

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

SlowCalls::Line::Line(SlowCalls& owner, Facts facts)
    : facts(std::move(facts)),
      who(owner.context_.requests,
          [this, &owner](const Reply& reply) {
            ipcpb::AuthAnswer answer;
            const bool named = reply.status.ok() && ParseMessage(reply.bytes, answer);
            owner.Write(*this, named ? answer.value() : "");
          }),
      limit(owner.context_.loop, [this, &owner] { owner.Write(*this, ""); }) {}

void SlowCalls::Report(std::string_view path, const net::CallNotes& notes,
                       const absl::Status& status) {
  slow_requests.Add();
  const TimePoint now = context_.loop.now();
  const auto suppressed = throttle_.Admit(now);
  if (!suppressed) return;
  const net::Call& call = *notes.call;
  const auto* asking = dynamic_cast<const AskingHandler*>(notes.handler);
  Line& line = lines_.emplace_back(
      *this, Facts{.path = std::string(path),
                   .request_bytes = notes.request_bytes,
                   .response_bytes = notes.response_bytes,
                   .code = status.code(),
                   .suppressed = *suppressed,
                   .took = now - notes.started,
                   .stages = asking ? Stages(asking->request().times(), notes.started, now) : "",
                   .request = asking ? Describe(asking->request()) : "",
                   .remote = call.account() ? call.account()->address() : "",
                   .common_name = std::string(CommonNameOf(call))});
  if (!context_.member.auth_enabled()) return Write(line, "");
  const logpb::Caller caller = context_.callers.Identify(call);
  const std::string_view user = context_.callers.KnownUser(caller);
  ipcpb::Authorize need;
  need.set_need(ipcpb::Authorize::IDENTITY);
  if (!user.empty() || caller.token_index() == 0 ||
      !context_.callers.Authorize(line.who, call, need).ok()) {
    return Write(line, user);
  }
  line.limit.StartAfter(kUserWait);
}

void SlowCalls::Write(const Line& line, std::string_view user) {
  const Facts& facts = line.facts;
  log::Warn("request stats", {{"time spent", DurationText(facts.took)},
                              {"stages", facts.stages},
                              {"remote", facts.remote},
                              {"user", user},
                              {"common name", facts.common_name},
                              {"request", facts.request},
                              {"response type", facts.path},
                              {"request size", facts.request_bytes},
                              {"response size", facts.response_bytes},
                              {"code", net::CodeName(facts.code)},
                              {"suppressed", facts.suppressed}});
  lines_.remove_if([&](const Line& each) { return &each == &line; });
}

}  // namespace bulkhead::frontend
