#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/ip_address.h"
#include "shared/base/url.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::net {

using bulkhead::IpAddress;

// Never an empty list. UNAVAILABLE means that the name servers did not answer, or failed.
using Resolved = absl::StatusOr<std::vector<IpAddress>>;

// What a request calls the server: host and port, or localhost on a unix socket.
std::string Authority(const Url& url);

// Unless host.conf says otherwise, glibc gives only a name's first line in /etc/hosts. Call this
// before the first look-up, and before any thread starts.
void UseEveryLineOfHostsFile();

// Asks the system's resolver, and blocks. The two families alternate in the answer.
Resolved LookUpHost(const std::string& host);

// Resolves host names for a loop, each look-up on a thread of its own. The last answer stays in use
// while a newer one is sought, so slow or silent name servers delay only a name's first use.
class Resolver {
 public:
  using Callback = std::function<void(const Resolved&)>;
  using LookUp = std::function<Resolved(const std::string& host)>;

  explicit Resolver(EventLoop& loop, LookUp look_up = LookUpHost);
  // Does not wait for the threads.
  ~Resolver();

  // Returns the last answer for `host`, if any. If there is none, or it is over a second old,
  // starts a look-up, whose answer goes to `done` in a later turn unless `done` has been destroyed.
  std::optional<Resolved> Resolve(const std::string& host, const std::shared_ptr<Callback>& done);

 private:
  struct Name {
    std::optional<Resolved> answer;
    TimePoint refresh_due;  // TimePoint::max() while a look-up runs.
    std::vector<std::weak_ptr<Callback>> waiting;
  };
  struct Mailbox;

  bool MakeRoom();
  void OnAnswer(const std::string& host, const Resolved& answer);

  EventLoop& loop_;
  const LookUp look_up_;
  std::map<std::string, Name> names_;
  std::shared_ptr<Mailbox> mailbox_;  // The threads may outlive us.
};

}  // namespace bulkhead::net
