#pragma once

#include <absl/status/status.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/message_lite.h>

#include <optional>

#include "shared/base/fd.h"

namespace bulkhead::ctl {

// More messages than memory should hold, in a file with no name. They are written, and then read.
class Spool {
 public:
  Spool() = default;
  // For reading a file of messages, each after its length.
  explicit Spool(Fd file) : file_(std::move(file)) {}

  absl::Status Add(const google::protobuf::MessageLite& message);
  // Returns false at the end, or after an error.
  bool Next(google::protobuf::MessageLite& message);
  const absl::Status& status() const { return status_; }

 private:
  Fd file_;
  std::optional<google::protobuf::io::FileOutputStream> out_;
  std::optional<google::protobuf::io::FileInputStream> in_;
  absl::Status status_;
};

}  // namespace bulkhead::ctl
