#include "shared/net/account.h"

#include "shared/net/refusals.h"

namespace bulkhead::net {

absl::Status Account::AdmitCall(bool urgent) const {
  const size_t streams_max = (urgent ? 2 : 1) * ledger_.streams_max;
  // The new call's stream is already counted.
  if (streams_ > kStreamsFloor && !is_peer_ &&
      !WithinShare(streams_ - 1, ledger_.streams - 1, streams_max)) {
    return Refusal("streams",
                   absl::UnavailableError("bulkhead: this connection has too many open streams"));
  }
  if (urgent && bytes_ < ledger_.bytes_max) return absl::OkStatus();
  if (surplus()) {
    return absl::UnavailableError("bulkhead: the member has too many connections");
  }
  return HasShare() ? absl::OkStatus() : OutOfMemory();
}

// The limit is twice the bound, because these responses answer calls that were admitted within it.
// A single response may exceed any bound, so a connection that holds little may queue any size.
bool Account::AffordsLarge(size_t bytes) const {
  return WithinShare(bytes_ + bytes, ledger_.bytes, 2 * ledger_.bytes_max) || is_peer_ ||
         (bytes_ <= kBytesFloor && ledger_.bytes < ledger_.bytes_max);
}

absl::Status Account::OutOfMemory() {
  return Refusal("memory", absl::UnavailableError("bulkhead: too many bytes of requests and unread "
                                                  "responses are in flight on this connection"));
}

}  // namespace bulkhead::net
