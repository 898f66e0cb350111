#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/time.h"

// Standard input and signals.
namespace bulkhead::ctl {

// How often a long wait checks whether it should end.
inline constexpr Duration kWakeInterval = std::chrono::milliseconds(100);

// Without its newline. OUT_OF_RANGE at the end of the input, where a line with no newline counts
// only if `accept_unfinished`.
absl::StatusOr<std::string> ReadLine(bool accept_unfinished = false);
absl::StatusOr<std::string> ReadAllInput();
// Whether ReadLine has something to read, or the input has ended.
bool InputIsReady();
// A terminal does not show what is typed.
absl::StatusOr<std::string> AskPassword(const std::string& prompt);

// From now on the first SIGINT or SIGTERM only makes StopRequested true. The second kills.
void CatchStopSignals();
bool StopRequested();
// Returns false as soon as `cancelled`, which may be null, is true.
bool SleepUntil(TimePoint time, const std::function<bool()>& cancelled);

}  // namespace bulkhead::ctl
