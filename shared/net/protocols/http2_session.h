#pragma once

#include <memory>

#include "shared/net/connection.h"

namespace bulkhead::net {

// Serves gRPC. The first input begins with the client's preface.
std::unique_ptr<Session> NewHttp2Session(Connection& connection);

}  // namespace bulkhead::net
