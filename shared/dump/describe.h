#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace bulkhead::dump {

// One line of Protocol Buffers' text format, with every byte escaped. Passwords, their hashes and
// tokens are always hidden, and keys' values unless `with_values`. `scratch` gives the type.
std::string Describe(std::string_view bytes, google::protobuf::Message&& scratch, bool with_values);

}  // namespace bulkhead::dump
