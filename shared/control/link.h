#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <vector>

#include "shared/base/fd.h"
#include "shared/control/protocol.h"

// The link: a socket pair between the supervisor and one daemon. It carries what ZeroMQ cannot:
// descriptors, and the reason for an exit, which must be readable the moment that the daemon has
// gone. Nothing here blocks.
namespace bulkhead::control {

// Where a daemon finds its end.
inline constexpr int kLinkFd = 3;
inline constexpr size_t kLinkFdsMax = 128;

struct Delivery {
  Message message;
  std::vector<Fd> fds;
};

absl::Status SendOnLink(int link, const Message& message, const std::vector<int>& fds = {});

// Returns nothing if no message is waiting, and an error once the other end has closed.
absl::StatusOr<std::optional<Delivery>> ReceiveFromLink(int link);

// For a daemon: if it crashes, its last words are a backtrace.
void ReportCrashesOnLink();

}  // namespace bulkhead::control
