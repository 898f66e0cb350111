#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "daemons/raft/etcd/client.h"
#include "proto/bulkhead/peer.pb.h"

namespace bulkhead::raft::etcd {

// Asks a peer, if it is etcd, what a member with no log must know.
class Survey {
 public:
  Survey(Dialling& dialling, const Config& config, const std::string& url, Duration timeout);

  const std::string& url() const { return url_; }
  Duration timeout() const { return timeout_; }
  // It has answered otherwise than etcd would, and must be asked in our own protocol.
  bool is_not_etcd() const;
  // Nothing while it waits.
  std::optional<absl::StatusOr<peerpb::Description>> Poll();

 private:
  const Config& config_;
  const std::string url_;
  const Duration timeout_;
  Client client_;
  std::unique_ptr<HttpCall> probe_;
  std::unique_ptr<HttpCall> members_;
  std::unique_ptr<HttpCall> version_;
};

}  // namespace bulkhead::raft::etcd
