#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/time.h"
#include "shared/priority/observed.h"

// How bulkheadctl talks to a running member: one request and one reply on a connection to the
// socket <data-dir>/member/run/operator. Unlike ZeroMQ's, such a connection fails at once when
// nobody listens, says who is calling, and outlives the supervisor's exec.
namespace bulkhead::control {

// Raised when a field changes its meaning. Unknown fields are skipped.
inline constexpr uint32_t kOperatorVersion = 1;
inline constexpr const char* kOperatorSocket = "operator";
inline constexpr size_t kOperatorMessageBytesMax = 128 << 10;

struct OperatorRequest {
  std::string command;    // "list", "restart", "upgrade", "reload", ...
  std::string component;  // Empty for all.
  uint32_t version = kOperatorVersion;
};

struct ComponentStatus {
  std::string name;
  int64_t pid = 0;  // 0 while it is down.
  std::string version;
  std::string state;  // "starting", "running", "standby", "stopping" or "down".
  Duration uptime{};
  uint64_t restarts = 0;  // Planned or not.
  uint64_t crashes = 0;
  priority::Observed priorities;
};

struct OperatorReply {
  std::string error;                        // Empty for success.
  std::vector<std::string> notes;           // What was done, a line each, even after an error.
  std::vector<ComponentStatus> components;  // For "list".
  std::string text;                         // For a command with a format of its own.
  uint32_t version = kOperatorVersion;
};

// The supervisor's side: a listening socket in `runtime_dir`, in place of any earlier one.
absl::StatusOr<Fd> ListenForOperators(int runtime_dir);

// A running member, as an operator's tool sees it.
class MemberClient {
 public:
  static absl::StatusOr<MemberClient> ForDataDir(const std::string& data_dir);
  // By its supervisor's process id.
  static absl::StatusOr<MemberClient> ForPid(pid_t pid);
  // The only one on this host that the caller may control.
  static absl::StatusOr<MemberClient> ForOnlyMember();

  // Blocks. An error means that no reply came; a reply has an error of its own.
  absl::StatusOr<OperatorReply> Ask(const OperatorRequest& request, Duration timeout) const;

 private:
  MemberClient(Fd runtime_dir, std::string place)
      : runtime_dir_(std::move(runtime_dir)), place_(std::move(place)) {}

  Fd runtime_dir_;
  std::string place_;  // For errors: "in /var/lib/etcd".
};

}  // namespace bulkhead::control
