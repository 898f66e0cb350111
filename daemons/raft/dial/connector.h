#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/url.h"
#include "shared/loop/event_loop.h"
#include "shared/net/resolver.h"

namespace bulkhead::raft {

struct ConnectOptions {
  // Applies to looking up the host, and again to connecting to each address.
  Duration timeout{};
  // The local address to bind, when connecting to an address of the same family.
  std::optional<net::IpAddress> source;
  // Which address to begin with, modulo their number. A caller passes its count of failures, so
  // that it moves on from an address that accepts connections but does not serve them.
  size_t first_address = 0;
};

// Makes one non-blocking connection to a URL's host or unix socket. A host's addresses race, as in
// RFC 8305: the next is tried when one fails or is slow, and the first to connect wins.
class Connector {
 public:
  using Callback = std::function<void(absl::StatusOr<Fd>)>;

  // Calls `done` once, in a later turn. `done` must not destroy the connector.
  Connector(EventLoop& loop, net::Resolver& resolver, Url url, const ConnectOptions& options,
            Callback done);
  ~Connector();

  // Why there is no connection so far.
  absl::Status Problem() const;

 private:
  class Attempt;

  void Begin();
  void ConnectToPath();
  void OnResolved(const net::Resolved& resolved);
  void TryNext();
  absl::StatusOr<Fd> Open(const net::IpAddress& address) const;
  void OnAttemptEnded(Attempt& attempt, int error);
  void Finish(absl::StatusOr<Fd> result);

  EventLoop& loop_;
  net::Resolver& resolver_;
  const Url url_;
  const ConnectOptions options_;
  const Callback done_;
  std::shared_ptr<net::Resolver::Callback> on_resolved_;
  std::list<net::IpAddress> untried_;
  std::list<Attempt> attempts_;
  std::set<std::string> known_;     // Addresses, tried or not.
  std::set<std::string> failures_;  // Sorted, so that the same causes give the same text.
  Timer begin_timer_{loop_, [this] { Begin(); }};
  Timer look_up_timer_{loop_, [this] { Finish(Problem()); }};
  Timer next_timer_{loop_, [this] { TryNext(); }};
};

}  // namespace bulkhead::raft
