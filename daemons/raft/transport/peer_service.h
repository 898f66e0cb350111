#pragma once

#include <functional>
#include <map>

#include "daemons/raft/member/node.h"
#include "shared/net/server.h"

namespace bulkhead::raft {

inline constexpr const char* kStreamMethod = "/peerpb.Peer/Stream";
inline constexpr const char* kDescribeMethod = "/peerpb.Peer/Describe";

// What the peer port serves: streams from the other members, Describe, and the HTTP routes.
class PeerService {
 public:
  // `on_stream_change` hears of each peer whose stream has opened or closed.
  PeerService(EventLoop& loop, const Config& config, Node& node,
              std::function<void(MemberId)> on_stream_change);

  // With `tls`, which must outlive this, peers must speak TLS.
  void Serve(Fd listener, tls::ServerContext* tls = nullptr) {
    server_.Serve(std::move(listener), {.grpc = &methods_, .http = &http_, .tls = tls});
  }

  // In place of ServePeerRoute.
  void set_http(net::HttpService http) { http_ = std::move(http); }

  // As Host::BulkBytesReceived.
  uint64_t BulkBytesReceived(MemberId peer) const;

 private:
  class Stream;
  class Describer;

  void WarnOfRefusal(const peerpb::Hello& hello, const absl::Status& status);

  EventLoop& loop_;
  Node& node_;
  std::function<void(MemberId)> on_stream_change_;
  std::map<std::pair<MemberId, Lane>, const Stream*> latest_;
  TimePoint next_warning_;
  net::MethodTable methods_;
  net::HttpService http_;
  net::Server server_;  // Last, since its calls use the rest until they are destroyed.
};

}  // namespace bulkhead::raft
