#include "tools/ctl/client/session.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/api/errors.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/exit.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

// Keeps the longest TTL from overflowing the clock.
constexpr int64_t kTtlSecondsMax = int64_t{1} << 31;
constexpr Duration kMarginMax = std::chrono::seconds(2);

Duration Seconds(int64_t ttl) { return std::chrono::seconds(std::min(ttl, kTtlSecondsMax)); }

}  // namespace

absl::Status KeepAlive(
    Client& client, int64_t lease, Duration first_limit, const std::function<bool()>& cancelled,
    const std::function<absl::Status(const pb::LeaseKeepAliveResponse&)>& on_renewal,
    Duration margin) {
  pb::LeaseKeepAliveRequest request;
  request.set_id(lease);
  Duration ttl = first_limit;
  TimePoint expiry = Clock::now() + ttl - margin;
  bool was_renewed = false;
  std::string cause;
  for (TimePoint sent = Clock::now(); sent < expiry; sent = Clock::now()) {
    // Limit each try, so that if a member hangs there is time left to ask another.
    const Duration limit = std::min<Duration>(expiry - sent, was_renewed ? ttl / 3 : ttl);
    const auto response = client.Ask<pb::LeaseKeepAliveResponse>(
        rpc::kLeaseKeepAlive, request, {.timeout = limit, .cancelled = cancelled, .cause = &cause});
    if (absl::IsDeadlineExceeded(response.status())) continue;
    RETURN_IF_ERROR(response.status());
    if (response->ttl() <= 0) return absl::OkStatus();
    RETURN_IF_ERROR(on_renewal(*response));
    was_renewed = true;
    ttl = Seconds(response->ttl());
    expiry = sent + ttl - margin;
    if (!SleepUntil(sent + ttl / 3, cancelled)) return absl::CancelledError();
  }
  Warn(absl::StrCat("lease ", LeaseText(lease), " could not be renewed in time",
                    cause.empty() ? "" : ": ", cause));
  return was_renewed ? absl::OkStatus() : errors::kDeadlineExceeded.status();
}

absl::StatusOr<std::unique_ptr<Session>> Session::Open(Client& client, int64_t ttl_seconds) {
  pb::LeaseGrantRequest request;
  request.set_ttl(ttl_seconds);
  ASSIGN_OR_RETURN(granted,
                   client.Ask<pb::LeaseGrantResponse>(rpc::kLeaseGrant.WithoutTimeout(), request,
                                                      {.cancelled = StopRequested}));
  const Duration ttl = Seconds(granted.ttl());
  std::unique_ptr<Session> session(
      new Session(client, granted.id(), std::min(ttl / 10, kMarginMax)));
  session->renewer_ = std::thread([self = session.get(), ttl] {
    const absl::Status status = KeepAlive(
        self->client_, self->lease_, ttl, [self] { return self->is_closing_.load(); },
        [](const auto& /*response*/) { return absl::OkStatus(); }, self->margin_);
    if (self->is_closing_) return;
    self->is_lost_ = true;
    Warn(absl::StrCat("the session's lease is lost, and with it whatever it held",
                      status.ok() ? "" : ": ", status.message()));
  });
  return session;
}

Session::~Session() { Close().IgnoreError(); }

absl::Status Session::Close() {
  if (is_closing_.exchange(true)) return absl::OkStatus();
  absl::Status status;
  if (!is_lost_) {
    pb::LeaseRevokeRequest request;
    request.set_id(lease_);
    status = client_.Ask<pb::LeaseRevokeResponse>(rpc::kLeaseRevoke, request).status();
  }
  renewer_.join();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace bulkhead::ctl
