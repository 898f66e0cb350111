#pragma once

#include <absl/status/status.h>

#include <string>

namespace bulkhead::ctl {

// etcdctl's exit codes.
inline constexpr int kExitError = 1;
inline constexpr int kExitBadConnection = 2;
inline constexpr int kExitInvalidInput = 3;
inline constexpr int kExitBadValue = 4;
inline constexpr int kExitInterrupted = 5;
inline constexpr int kExitUnhealthy = 5;
inline constexpr int kExitOutputFailed = 6;
inline constexpr int kExitBadArguments = 128;

// An error that ends the program with this code. An empty message is not printed.
absl::Status Exit(int code, const std::string& message = "");
inline absl::Status BadArguments(const std::string& message) {
  return Exit(kExitBadArguments, message);
}
// Gives an error this code unless it has one. Success stays success.
absl::Status OrExit(int code, absl::Status status);
int ExitCode(const absl::Status& status);

// To standard error, from any thread.
void Warn(const std::string& text);

}  // namespace bulkhead::ctl
