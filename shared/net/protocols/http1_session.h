#pragma once

#include <memory>

#include "shared/net/connection.h"

namespace bulkhead::net {

// Serves HTTP/1.0 and 1.1, one exchange at a time.
std::unique_ptr<Session> NewHttp1Session(Connection& connection);

}  // namespace bulkhead::net
