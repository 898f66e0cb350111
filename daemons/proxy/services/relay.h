#pragma once

#include <memory>
#include <string>

#include "daemons/proxy/services/key_space.h"
#include "daemons/proxy/services/read_cache.h"
#include "daemons/proxy/upstream/rpc.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/call.h"

namespace bulkhead::proxy {

// A method with one request, which is passed on to a member.
struct Route {
  std::string path;
  bool response_stream = false;
  KeySpace::Translation translation;
  ReadCache* cache = nullptr;  // For Range.
  bool ordered = false;        // For Range and Txn, with --experimental-serializable-ordering.
};

// `route` must outlive the handler.
std::unique_ptr<net::CallHandler> NewRelay(Upstream& upstream, const Route& route, net::Call& call);

}  // namespace bulkhead::proxy
