#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include <string>
#include <string_view>

#include "shared/net/byte_queue.h"

// The proto3 JSON mapping as etcd writes it: the original field names, and no default values.
namespace bulkhead::gateway {

// Bytes that are not UTF-8 become U+FFFD.
void AppendJsonString(std::string_view text, std::string& out);

// `wire` is an encoded message of the prototype's type. On failure `out` is unchanged.
absl::Status AppendJson(std::string_view wire, const google::protobuf::Message& prototype,
                        std::string& out);

// Converts a message that arrives in pieces, without holding it all. The elements of its first list
// of messages leave as they arrive; its other fields are held, and follow the list.
class PiecewiseEncoder {
 public:
  explicit PiecewiseEncoder(const google::protobuf::Message& prototype) : prototype_(prototype) {}

  // Each appends what JSON it can to `out`.
  absl::Status Add(std::string_view piece, std::string& out);
  absl::Status End(std::string& out);

 private:
  absl::Status AddField(int number, std::string_view whole, std::string_view payload,
                        std::string& out);

  const google::protobuf::Message& prototype_;
  const google::protobuf::FieldDescriptor* list_ = nullptr;
  net::ByteQueue partial_;
  std::string others_;
};

}  // namespace bulkhead::gateway
