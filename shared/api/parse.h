#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>

#include <string_view>

namespace bulkhead {

// Protobuf's default of 100 levels is too few: the default --max-txn-ops allows 128 nested
// transactions, of two levels each.
inline constexpr int kRequestDepthMax = 600;
// For a request inside a log entry or a query. Whatever a front end accepted must parse there.
inline constexpr int kWrappedDepthMax = kRequestDepthMax + 8;

inline bool ParseMessage(std::string_view bytes, google::protobuf::MessageLite& message,
                         int depth_max = kWrappedDepthMax) {
  const int size = static_cast<int>(bytes.size());
  if (message.ParseFromArray(bytes.data(), size)) return true;  // The quick way nearly always does.
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               size);
  input.SetRecursionLimit(depth_max);
  return message.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
}

}  // namespace bulkhead
