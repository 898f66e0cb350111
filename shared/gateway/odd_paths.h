#pragma once

#include <string>

#include "shared/net/http.h"

namespace bulkhead::gateway {

// Sends the client to another path, with the same method and query.
void Redirect(net::HttpExchange& exchange, const std::string& path);

// Answers, as Go's ServeMux does, a request that no route may see: it redirects a path with doubled
// slashes or dot segments, and refuses "*". Returns whether it has answered.
bool AnswerOddPath(net::HttpExchange& exchange);

}  // namespace bulkhead::gateway
