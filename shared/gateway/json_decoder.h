#pragma once

#include <absl/status/statusor.h>
#include <google/protobuf/message.h>

#include <string>
#include <string_view>

namespace bulkhead::gateway {

// Turns one value that JsonScanner has accepted into an encoded message of the prototype's type,
// by the proto3 JSON mapping. Unknown fields and enum names are ignored.
//
// Protocol Buffers' own converter accepts what etcd refuses (duplicate fields, quoted booleans),
// and a document tree loses the tokens and positions that etcd's errors quote. So this reads
// tokens.
absl::StatusOr<std::string> JsonToWire(std::string_view json,
                                       const google::protobuf::Message& prototype);

}  // namespace bulkhead::gateway
