#pragma once

#include <memory>

#include "shared/net/connection.h"

namespace bulkhead::net {

// A call with more, counted as HTTP/2 counts it, ends with RESOURCE_EXHAUSTED.
inline constexpr size_t kMetadataBytesMax = 64 << 10;

// Serves gRPC. The first input begins with the client's preface.
std::unique_ptr<Session> NewHttp2Session(Connection& connection);

}  // namespace bulkhead::net
