#pragma once

#include <string_view>

#include "shared/net/http.h"

namespace bulkhead::gateway {

// Answers with text that a browser will not take for anything else.
inline void RespondPlainError(net::HttpExchange& exchange, int status, std::string_view text) {
  exchange.AddHeader("X-Content-Type-Options", "nosniff");
  exchange.Respond(status, "text/plain; charset=utf-8", text);
}

}  // namespace bulkhead::gateway
