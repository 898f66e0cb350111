#pragma once

#include <absl/status/status.h>

#include <list>
#include <optional>
#include <vector>

#include "daemons/proxy/endpoints/fetch.h"
#include "daemons/proxy/flags/options.h"
#include "shared/discovery/srv.h"
#include "shared/loop/event_loop.h"
#include "shared/net/acceptor.h"

namespace bulkhead::proxy {

// Joins each client's connection to a member, and does not interpret the bytes. It must last as
// long as the process, since a thread of its own keeps the members' addresses fresh.
class TcpGateway {
 public:
  TcpGateway(EventLoop& loop, const Options& options);
  ~TcpGateway();

  absl::Status Start(const std::vector<discovery::Target>& targets);

 private:
  class Tunnel;
  struct Member {
    discovery::Target target;
    std::vector<SocketAddress> addresses{};
    std::optional<TimePoint> dead_until{};  // Set until a connection succeeds.
    int64_t credit = 0;                     // For the weighted round robin.
  };

  void Accept(Fd client);
  // The index of the next member to try, or nothing if all have been tried.
  std::optional<size_t> Pick(const std::vector<bool>& tried);
  void NoteOutcome(Member& member, const absl::Status& status);

  EventLoop& loop_;
  const Options& options_;
  size_t tunnels_max_ = 0;
  TimePoint next_warning_;
  std::vector<Member> members_;
  std::list<Tunnel> tunnels_;
  std::optional<net::Acceptor> acceptor_;
};

}  // namespace bulkhead::proxy
