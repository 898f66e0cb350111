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

namespace bulkhead::net {

struct ConnectOptions {
  // For the name's look-up, and for each of its addresses.
  Duration timeout{};
  // The source of connections to addresses of its family.
  std::optional<IpAddress> source;
  // Which address to begin with, modulo their number. A caller counts its failures here, so that it
  // gets past an address that accepts connections and is of no use.
  size_t first_address = 0;
};

// Makes one non-blocking connection to a URL's host or unix socket. A host's addresses race, as in
// RFC 8305: the next is tried when one fails or is slow, and the first to connect wins.
class Connector {
 public:
  using Callback = std::function<void(absl::StatusOr<Fd>)>;

  // Calls `done` once, in a later turn. `done` must not destroy the connector.
  Connector(EventLoop& loop, Resolver& resolver, Url url, const ConnectOptions& options,
            Callback done);
  ~Connector();

  // Why there is no connection so far.
  absl::Status Problem() const;

 private:
  class Attempt;

  void Begin();
  void ConnectToPath();
  void OnResolved(const Resolved& resolved);
  void TryNext();
  absl::StatusOr<Fd> Open(const IpAddress& address) const;
  void OnAttemptEnded(Attempt& attempt, int error);
  void Finish(absl::StatusOr<Fd> result);

  EventLoop& loop_;
  Resolver& resolver_;
  const Url url_;
  const ConnectOptions options_;
  const Callback done_;
  std::shared_ptr<Resolver::Callback> on_resolved_;
  std::list<IpAddress> untried_;
  std::list<Attempt> attempts_;
  std::set<std::string> known_;     // Addresses, tried or not.
  std::set<std::string> failures_;  // Sorted, so that the same causes give the same text.
  Timer begin_timer_{loop_, [this] { Begin(); }};
  Timer look_up_timer_{loop_, [this] { Finish(Problem()); }};
  Timer next_timer_{loop_, [this] { TryNext(); }};
};

}  // namespace bulkhead::net
