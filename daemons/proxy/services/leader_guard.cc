#include "daemons/proxy/services/leader_guard.h"

#include "shared/api/errors.h"

namespace bulkhead::proxy {
namespace {

constexpr Duration kRetryPause = std::chrono::milliseconds(500);
// A stream that lasted this long was connected: no call waits as long for a connection.
constexpr Duration kSteadyAfter = std::chrono::seconds(5);
// After this many failures in a row, the proxy can reach no member, and so has no leader either.
constexpr int kFailuresMax = 3;

}  // namespace

void LeaderGuard::Add(net::Call& call) {
  calls_.insert(&call);
  if (!rpc_.active() && !timer_.running()) Open();
}

void LeaderGuard::Remove(net::Call& call) {
  if (calls_.erase(&call) == 0 || !calls_.empty()) return;
  rpc_.Cancel();
  timer_.Cancel();
  failures_ = 0;
}

void LeaderGuard::Open() {
  opened_at_ = loop_.now();
  rpc_.Open(kWatchPath, {.requires_leader = true},
            {.on_message = [](std::string_view /*response*/) {},
             .on_end = [this](const absl::Status& status) { OnEnd(status); }});
}

void LeaderGuard::OnEnd(const absl::Status& status) {
  failures_ = loop_.now() - opened_at_ > kSteadyAfter ? 1 : failures_ + 1;
  timer_.StartAfter(kRetryPause);
  if (status != errors::kNoLeader.status() && failures_ < kFailuresMax) return;
  for (net::Call* call : calls_) call->Finish(errors::kNoLeader);
}

}  // namespace bulkhead::proxy
