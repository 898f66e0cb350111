#include "tools/ctl/archive/holds.h"

#include "proto/bulkhead/operations.pb.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

constexpr Duration kRenewalPause = std::chrono::milliseconds(500);

}  // namespace

Holds::Holds(const Target& target, uint64_t reader) : reader_(reader) {
  for (const std::string& endpoint : target.flags.endpoints) {
    threads_.emplace_back(
        [this, one = target.At(endpoint)](const std::stop_token& stop) { Run(one, stop); });
  }
}

void Holds::Run(const Target& endpoint, const std::stop_token& stop) const {
  const auto cancelled = [&stop] { return stop.stop_requested(); };
  const auto client = Client::Open(endpoint, Client::SignInWhen::kFirstUsed);
  if (!client.ok()) return;
  do {
    operationspb::ReadLogRequest request;
    request.set_reader(reader_);
    request.set_keep_after(after_);
    std::string cause;
    if (request.keep_after() == kNothing) continue;
    (*client)
        ->Ask<operationspb::ReadLogResponse>(rpc::kReadLog, request,
                                             {.cancelled = cancelled, .cause = &cause})
        .IgnoreError();
  } while (SleepUntil(Clock::now() + kRenewalPause, cancelled));
}

}  // namespace bulkhead::ctl
