#pragma once

#include <memory>

#include "shared/net/http.h"

namespace bulkhead::gateway {

bool IsWebSocketUpgrade(const net::HttpRequest& request);

// Accepts the upgrade, and shows it to `service` as a POST. Each incoming message is a line of its
// body, and each line of the response leaves as a text message. A message larger than
// `message_bytes_max` closes the socket with code 1009.
std::unique_ptr<net::HttpHandler> ServeWebSocket(net::HttpExchange& exchange,
                                                 const net::HttpService& service,
                                                 size_t message_bytes_max);

}  // namespace bulkhead::gateway
