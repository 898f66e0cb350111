#pragma once

#include <memory>

#include "daemons/raft/etcd/gateway.h"

namespace bulkhead::raft::etcd {

// Serves the peer port's HTTP routes, which in etcd mode include those that etcd's members call.
std::unique_ptr<net::HttpHandler> ServeRoute(EventLoop& loop, Node& node, Gateway& gateway,
                                             net::HttpExchange& exchange);

}  // namespace bulkhead::raft::etcd
