#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "daemons/raft/etcd/client.h"
#include "proto/bulkhead/peer.pb.h"

namespace bulkhead::raft::etcd {

// Asks an etcd member what a joining member must know.
class Survey {
 public:
  Survey(Dialling& dialling, const Config& config, const std::string& url, Duration timeout);

  const std::string& url() const { return url_; }
  // Then it must be asked in our own protocol instead.
  bool is_bulkhead() const {
    return version_ != nullptr && !version_->Header(std::string(kOwnHeader)).empty();
  }
  // Nothing while it waits.
  std::optional<absl::StatusOr<peerpb::Description>> Poll() const;

 private:
  const Config& config_;
  const std::string url_;
  std::unique_ptr<HttpCall> members_;
  std::unique_ptr<HttpCall> version_;
};

}  // namespace bulkhead::raft::etcd
