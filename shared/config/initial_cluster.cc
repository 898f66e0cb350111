#include "shared/config/initial_cluster.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <set>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/url.h"

namespace bulkhead {
namespace {

// The addresses of `host`, each in one spelling.
absl::StatusOr<std::set<std::string>> Resolve(const std::string& host) {
  std::set<std::string> addresses;
  if (host.empty() || host.ends_with(".invalid")) return addresses;  // RFC 6761: it never has any.
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot resolve ", host, ": ", gai_strerror(error)));
  }
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0)
      continue;
    const absl::string_view address = text.data();
    addresses.emplace(absl::StrContains(address, '.') ? absl::StripPrefix(address, "::ffff:")
                                                      : address);
  }
  freeaddrinfo(found);
  return addresses;
}

absl::StatusOr<bool> IsSameUrl(const std::string& first, const std::string& second) {
  const absl::StatusOr<Url> a = Url::Parse(first);
  const absl::StatusOr<Url> b = Url::Parse(second);
  if (!a.ok() || !b.ok() || a->scheme != b->scheme || a->port != b->port) return false;
  if (a->host == b->host || a->is_unix()) return a->host == b->host;
  const auto ours = Resolve(a->host);
  RETURN_IF_ERROR(ours.status());
  const auto theirs = Resolve(b->host);
  RETURN_IF_ERROR(theirs.status());
  return std::ranges::find_first_of(*ours, *theirs) != ours->end();
}

// Whether each of `urls` leads to the same place as one of `others`.
absl::StatusOr<bool> AreAllAmong(const std::vector<std::string>& urls,
                                 const std::vector<std::string>& others) {
  for (const std::string& url : urls) {
    if (std::ranges::count(others, url) > 0) continue;
    absl::StatusOr<bool> found = false;
    for (const std::string& other : others) {
      if (found.value_or(false)) break;
      absl::StatusOr<bool> same = IsSameUrl(url, other);
      if (same.value_or(true)) found = std::move(same);
    }
    if (!found.value_or(false)) return found;
  }
  return true;
}

}  // namespace

absl::StatusOr<bool> AreSameUrls(const std::vector<std::string>& a,
                                 const std::vector<std::string>& b) {
  const absl::StatusOr<bool> among = AreAllAmong(a, b);
  return among.value_or(false) ? AreAllAmong(b, a) : among;
}

absl::Status CheckInitialCluster(const Config& config) {
  const std::string name = Quote(config.name);
  const auto self = config.initial_cluster.find(config.name);
  if (self == config.initial_cluster.end()) {
    return absl::FailedPreconditionError(
        absl::StrCat("couldn't find local name ", name, " in --initial-cluster"));
  }
  // The cluster knows the URLs of a member that joins it, from `member add`.
  if (config.join_existing) return absl::OkStatus();
  const absl::StatusOr<bool> same = AreSameUrls(self->second, config.initial_advertise_peer_urls);
  if (same.value_or(false)) return absl::OkStatus();
  const std::string mismatch =
      absl::StrCat("--initial-cluster gives ", name, " the URLs ", absl::StrJoin(self->second, ","),
                   " but --initial-advertise-peer-urls is ",
                   absl::StrJoin(config.initial_advertise_peer_urls, ","));
  if (same.ok()) return absl::FailedPreconditionError(mismatch);
  return absl::UnavailableError(absl::StrCat(mismatch, "; ", same.status().message()));
}

}  // namespace bulkhead
