#pragma once

#include <google/protobuf/descriptor.h>

#include <string>
#include <string_view>

namespace bulkhead::etcd_files {

// etcd logs a client's request before it checks the caller, and reads some that our parser refuses.
// This encodes one again, with no unknown fields, and with each text that is not UTF-8 in
// hexadecimal. What follows anything malformed is left out.
std::string MakeReadable(std::string_view message, const google::protobuf::Descriptor& type);

}  // namespace bulkhead::etcd_files
