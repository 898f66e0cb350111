#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "tools/bench/options.h"
#include "tools/bench/rpc.h"

namespace bulkhead::bench {

inline constexpr Method kPut{"/etcdserverpb.KV/Put"};
inline constexpr Method kRange{"/etcdserverpb.KV/Range"};

// The connections that the load goes over. Safe from any thread once made.
class Cluster {
 public:
  // Logs in and finds the leader if asked to, and returns once every connection is up.
  static absl::StatusOr<Cluster> Connect(const Options& options);

  Connection& connection(size_t index) const { return *connections_[index]; }

  // A blocking call, for the work before and after the timed part.
  absl::Status Call(Method method, const Message& request, Message& response) const;

  // A further connection, to an endpoint written as in --endpoints.
  absl::StatusOr<std::unique_ptr<Connection>> Dial(const std::string& endpoint) const;

 private:
  explicit Cluster(const Options& options) : options_(options) {}

  absl::StatusOr<std::unique_ptr<Connection>> StartDialing(const std::string& endpoint) const;
  absl::Status FinishDialing(const std::string& endpoint, Connection& connection) const;
  absl::Status LogIn();
  absl::StatusOr<std::string> FindLeader() const;

  const Options& options_;
  Credentials credentials_;
  std::vector<std::unique_ptr<Connection>> connections_;
};

// Puts what we were doing in front of an error's message.
absl::Status While(const std::string& doing, const absl::Status& status);

}  // namespace bulkhead::bench
