#pragma once

#include <cstddef>
#include <cstdint>

#include "shared/base/time.h"
#include "shared/net/call.h"
#include "shared/net/http.h"

namespace bulkhead::tls {
class ServerContext;
}

namespace bulkhead::net {

struct ServerOptions {
  // After decompression. A larger message ends its call with RESOURCE_EXHAUSTED.
  size_t message_bytes_max = 2 << 20;
  uint32_t concurrent_streams_max = UINT32_MAX;
  // How much a client may send on one stream before hearing from us.
  uint32_t stream_window_bytes = 1 << 20;
  // A client that keeps pinging more often than this is sent GOAWAY. Zero allows any rate.
  Duration ping_interval_min{};
  // A connection silent for the interval is pinged, and closed if it stays silent for the timeout.
  // Zero turns that off.
  Duration keepalive_interval{};
  Duration keepalive_timeout{};
  // A connection is closed if its TLS handshake and HTTP/2 preface, or an HTTP/1 request's
  // headers, take longer.
  Duration handshake_timeout = std::chrono::seconds(30);
  // A request that stops arriving part-way is refused after one to two times this long.
  Duration half_sent_timeout = std::chrono::seconds(30);

  // Bounds over all connections; account.h says how they are shared. The limit on open files may
  // allow fewer connections. The bytes are those of unfinished requests and unread responses.
  size_t connections_max = 50'000;
  size_t streams_max = 250'000;
  size_t buffered_bytes_max = 512 << 20;
  // While memory is short, how often stalled connections are looked for.
  Duration sweep_interval = std::chrono::seconds(1);
  // The work that one connection may cause in a turn (see TurnBudget): about two thousand small
  // calls.
  size_t turn_work_max = 2 << 20;
  // Set this if clients mostly send and seldom get a response. TCP's acknowledgements then have no
  // response to travel with, so they are delayed to save packets.
  bool one_way = false;
};

// What a listening socket serves. Any may be null; all must outlive the server.
struct Services {
  const MethodTable* grpc = nullptr;
  const HttpService* http = nullptr;
  // With this, clients must speak TLS, unless `plain_too` is set.
  tls::ServerContext* tls = nullptr;
  bool plain_too = false;
};

}  // namespace bulkhead::net
