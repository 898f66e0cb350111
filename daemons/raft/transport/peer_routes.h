#pragma once

#include "daemons/raft/member/node.h"
#include "shared/net/http.h"

namespace bulkhead::raft {

// Answers a plain HTTP request on the peer port, as etcd does: /version, /members, /raft/probing.
void ServePeerRoute(const Node& node, net::HttpExchange& exchange);

// The answer of /members.
void ServeMembers(const Node& node, net::HttpExchange& exchange);

}  // namespace bulkhead::raft
