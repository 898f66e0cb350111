#include "tools/ctl/text/exit.h"

#include <absl/strings/cord.h>

#include <iostream>

namespace bulkhead::ctl {
namespace {

constexpr const char* kCodePayload = "bulkheadctl/exit-code";

}  // namespace

absl::Status Exit(int code, const std::string& message) {
  return OrExit(code, absl::UnknownError(message));
}

absl::Status OrExit(int code, absl::Status status) {
  if (!status.GetPayload(kCodePayload))
    status.SetPayload(kCodePayload, absl::Cord(std::to_string(code)));
  return status;
}

int ExitCode(const absl::Status& status) {
  if (status.ok()) return 0;
  const auto code = status.GetPayload(kCodePayload);
  return code ? std::stoi(std::string(*code)) : kExitError;
}

void Warn(const std::string& text) { std::cerr << "Warning: " + text + "\n"; }

}  // namespace bulkhead::ctl
