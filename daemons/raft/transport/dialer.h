#pragma once

#include <memory>

#include "daemons/raft/dial/tls_client.h"
#include "daemons/raft/member/environment.h"
#include "daemons/raft/member/node.h"
#include "shared/loop/event_loop.h"
#include "shared/net/resolver.h"

namespace bulkhead::raft {

// The connections that this member makes: one gRPC call for each lane of each peer, all on the
// loop's own thread.
class Dialer : public Network {
 public:
  Dialer(EventLoop& loop, const Config& config, net::Resolver::LookUp look_up = net::LookUpHost);
  ~Dialer() override;

  void Send(MemberId to, const PeerMessage& message) override;
  bool HasRoom(MemberId to) const override;
  void Connect(const peerpb::Hello& hello, const PeerUrls& peers) override;
  uint64_t BulkBytesSent(MemberId peer) const override;
  void Redial(MemberId peer) override;
  void Describe(const std::string& url, Duration timeout) override;

  bool IsUp(MemberId peer) const;
  // For the connections made from now on. Those open to a peer that it distrusts are dropped.
  void UseTls(TlsClientContext context);

  // At the end of each turn: writes what was sent, once for each link, and reports to `node`. If it
  // has anything to report, the loop takes another turn.
  void Flush(Node& node);
  // A stream from this peer has opened or closed, so ours to it may have changed too.
  void Recheck(MemberId peer);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bulkhead::raft
