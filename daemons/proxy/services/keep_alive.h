#pragma once

#include <map>
#include <memory>

#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// Serves LeaseKeepAlive. A member checks renewals against their stream's token, so only clients
// with the same Caller share a stream to it. Nothing is cached: each renewal gets the member's own
// answer.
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
