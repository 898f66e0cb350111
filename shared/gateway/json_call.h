#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include <memory>

#include "shared/loop/event_loop.h"
#include "shared/net/call.h"
#include "shared/net/http.h"

namespace bulkhead::gateway {

struct Route {
  const net::Method* method = nullptr;
  bool response_stream = false;
  const google::protobuf::Message* request = nullptr;  // Prototypes.
  const google::protobuf::Message* response = nullptr;
  size_t message_bytes_max = 0;
};

// The longest JSON text of one request. Base64 makes a message a third longer, and the rest is for
// names and spaces.
inline size_t JsonBytesMax(size_t message_bytes_max) { return 3 * message_bytes_max + (64 << 10); }

// Runs the route's method as the answer to an HTTP request.
std::unique_ptr<net::HttpHandler> StartJsonCall(EventLoop& loop, const Route& route,
                                                net::HttpExchange& exchange);

// Answers with the error's JSON body and HTTP status.
void RespondError(net::HttpExchange& exchange, const absl::Status& error);

}  // namespace bulkhead::gateway
