#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shared/config/log_rotation.h"

namespace bulkhead::supervisor {

inline constexpr uint64_t kRotationNumberMax = 1'000'000;

// The value of --log-rotation-config-json. The error says what was expected.
absl::Status ParseRotation(std::string_view json, LogRotation& rotation,
                           std::vector<std::string>& warnings);
std::string FormatRotation(const LogRotation& rotation);

// Fails if the front ends could not append to this audit log, which it creates.
absl::Status CheckAuditLog(const std::string& path);

enum class LogTarget : uint8_t { kStderr, kStdout, kJournal, kFile };

// What an item of --log-outputs names.
LogTarget LogTargetOf(std::string_view output);

}  // namespace bulkhead::supervisor
