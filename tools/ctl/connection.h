#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "tools/ctl/connection_flags.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace bulkhead::ctl {

std::vector<std::string> Endpoints(const ConnectionFlags& flags);

absl::Status FromGrpc(const grpc::Status& status);

// A channel to one member, signed in if the flags name a user.
class Connection {
 public:
  // Waits up to --dial-timeout. Asks on the terminal for a password that the flags do not give.
  static absl::StatusOr<Connection> Open(const ConnectionFlags& flags, const std::string& endpoint);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // Adds the token and, unless `timeout` is zero, a deadline.
  void Prepare(grpc::ClientContext& context, Duration timeout) const;

 private:
  Connection() = default;

  absl::Status SignIn(const ConnectionFlags& flags);

  std::shared_ptr<grpc::Channel> channel_;
  std::string token_;
};

}  // namespace bulkhead::ctl
