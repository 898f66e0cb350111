#pragma once

#include <map>
#include <memory>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// Serves LeaseKeepAlive. A member judges renewals by their stream's token, so there is one stream
// to it for all equal callers. Every renewal is the member's own answer to that very request.
class KeepAlives {
 public:
  explicit KeepAlives(Upstream& upstream) : upstream_(upstream) {}

  std::unique_ptr<net::CallHandler> NewHandler(net::Call& call);

 private:
  class RenewalStream;
  class Client;

  Upstream& upstream_;
  std::map<Caller, std::weak_ptr<RenewalStream>> shared_;
};

}  // namespace bulkhead::proxy
