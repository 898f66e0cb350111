#include "daemons/raft/dial/source_address.h"

#include <absl/strings/strip.h>

#include "shared/base/log.h"
#include "shared/base/url.h"
#include "shared/net/http.h"

namespace bulkhead::raft {

std::optional<net::IpAddress> SourceAddress(const Config& config) {
  if (!config.set_member_local_addr) return std::nullopt;
  for (const std::string& text : config.initial_advertise_peer_urls) {
    const absl::StatusOr<Url> url = Url::Parse(text);
    if (!url.ok() || url->is_unix()) continue;
    const auto address = net::IpAddress::Parse(net::PercentDecode(url->host));
    if (!address) continue;
    const std::string canonical = address->Text();
    const std::string unmapped(absl::StripPrefix(canonical, "::ffff:"));
    if (unmapped.starts_with("127.") || unmapped == "0.0.0.0" || canonical == "::1" ||
        canonical == "::") {
      continue;
    }
    log::Info("setting member local address", {{"LocalAddr", canonical}});
    return address;
  }
  log::Warn(
      "SetMemberLocalAddr has no effect: no advertised peer URL has an IP address other than "
      "a loopback or unspecified one");
  return std::nullopt;
}

}  // namespace bulkhead::raft
