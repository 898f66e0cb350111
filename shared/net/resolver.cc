#include "shared/net/resolver.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <netinet/in.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace bulkhead::net {
namespace {

// Short, because a restarted pod keeps its name and changes its address.
constexpr Duration kRefreshInterval = std::chrono::seconds(1);
constexpr int kQuickTrySeconds = 1;
constexpr size_t kNamesMax = 256;
constexpr size_t kAddressesMax = 32;

Resolved GetAddresses(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found);
  if (error == EAI_NONAME || error == EAI_NODATA) {
    return absl::NotFoundError(absl::StrCat("the name ", host, " has no address"));
  }
  if (error != 0) {
    return absl::UnavailableError(absl::StrCat(
        "cannot look up ", host, ": ",
        error == EAI_AGAIN ? "the name servers are silent or failing" : gai_strerror(error)));
  }
  std::array<std::vector<IpAddress>, 2> families;  // The preferred family first.
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    IpAddress address{.size = each->ai_addrlen};
    std::memcpy(&address.storage, each->ai_addr, each->ai_addrlen);
    families[each->ai_family == found->ai_family ? 0 : 1].push_back(address);
  }
  freeaddrinfo(found);
  std::vector<IpAddress> addresses;
  for (size_t i = 0; i < kAddressesMax / families.size(); ++i) {
    for (const std::vector<IpAddress>& family : families) {
      if (i < family.size()) addresses.push_back(family[i]);
    }
  }
  return addresses;
}

}  // namespace

std::string Authority(const Url& url) {
  if (url.is_unix() || url.host.empty()) return "localhost";
  const bool is_ipv6 = url.host.find(':') != std::string::npos;
  return absl::StrCat(is_ipv6 ? "[" : "", url.host, is_ipv6 ? "]:" : ":", url.port);
}

void UseEveryLineOfHostsFile() { setenv("RESOLV_MULTI", "on", /*overwrite=*/1); }

// By default a silent name server costs 5 s for each search domain before the next server is asked.
// So we first try with a short timeout, and use the system's timeouts only if that try timed out.
Resolved LookUpHost(const std::string& host) {
  if (res_init() != 0) return GetAddresses(host);
  const int patience = std::exchange(_res.retrans, kQuickTrySeconds);  // `_res` is this thread's.
  const int rounds = std::exchange(_res.retry, 1);
  const TimePoint began = Clock::now();
  Resolved quick = GetAddresses(host);
  _res.retrans = patience;
  _res.retry = rounds;
  const bool timed_out = Clock::now() - began >= std::chrono::seconds(kQuickTrySeconds);
  return quick.ok() || !timed_out ? quick : GetAddresses(host);
}

struct Resolver::Mailbox {
  std::mutex mutex;
  Resolver* owner = nullptr;  // Written only on the loop's thread.
};

Resolver::Resolver(EventLoop& loop, LookUp look_up)
    : loop_(loop), look_up_(std::move(look_up)), mailbox_(std::make_shared<Mailbox>()) {
  mailbox_->owner = this;
}

Resolver::~Resolver() {
  const std::lock_guard lock(mailbox_->mutex);
  mailbox_->owner = nullptr;
}

std::optional<Resolved> Resolver::Resolve(const std::string& host,
                                          const std::shared_ptr<Callback>& done) {
  if (const std::optional<IpAddress> literal = IpAddress::Parse(host)) {
    return Resolved(std::vector{*literal});
  }
  if (!names_.contains(host) && !MakeRoom()) {
    return Resolved(absl::ResourceExhaustedError("too many host names are being looked up"));
  }
  Name& name = names_[host];
  if (loop_.now() >= name.refresh_due) {
    try {
      std::thread([mailbox = mailbox_, look_up = look_up_, host] {
        const Resolved answer = look_up(host);
        const std::lock_guard lock(mailbox->mutex);
        if (mailbox->owner == nullptr) return;
        mailbox->owner->loop_.Post([mailbox, host, answer] {
          if (mailbox->owner != nullptr) mailbox->owner->OnAnswer(host, answer);
        });
      }).detach();
    } catch (const std::system_error& error) {
      return name.answer.value_or(absl::ResourceExhaustedError(
          absl::StrCat("cannot start a thread to look up ", host, ": ", error.what())));
    }
    name.refresh_due = TimePoint::max();
  }
  if (name.refresh_due == TimePoint::max()) {
    std::erase_if(name.waiting, [](const auto& each) { return each.expired(); });
    name.waiting.push_back(done);
  }
  return name.answer;
}

// Forgets the name that was looked up longest ago, unless all are being looked up.
bool Resolver::MakeRoom() {
  if (names_.size() < kNamesMax) return true;
  const auto oldest = std::min_element(
      names_.begin(), names_.end(),
      [](const auto& a, const auto& b) { return a.second.refresh_due < b.second.refresh_due; });
  if (oldest->second.refresh_due == TimePoint::max()) return false;
  names_.erase(oldest);
  return true;
}

void Resolver::OnAnswer(const std::string& host, const Resolved& answer) {
  Name& name = names_.at(host);
  name.refresh_due = loop_.now() + kRefreshInterval;
  // An outage of DNS must not cut off a host that is still where it was.
  const bool keep = absl::IsUnavailable(answer.status()) && name.answer && name.answer->ok();
  if (!keep) name.answer = answer;
  for (const auto& each : std::exchange(name.waiting, {})) {
    if (const auto done = each.lock()) (*done)(answer);
  }
}

}  // namespace bulkhead::net
