#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "shared/api/parse.h"

namespace bulkhead {

// Fails as a gRPC server does on a request that is not the method's message.
inline absl::Status ParseRequest(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (ParseMessage(bytes, message, kRequestDepthMax)) return absl::OkStatus();
  return absl::InternalError("grpc: error unmarshalling request: it is not a valid " +
                             std::string(message.GetTypeName()) + ", or nests more than " +
                             std::to_string(kRequestDepthMax) + " deep");
}

}  // namespace bulkhead
