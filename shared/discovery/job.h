#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "shared/base/log.h"
#include "shared/discovery/options.h"

// What passes between the supervisor and `bulkheadctl discover`: a job on its standard input, and
// reports, one to a line, on its standard output. Both are JSON with a version.
namespace bulkhead::discovery {

// Exactly one field is set. A report with `members` or `error` is the last.
struct Report {
  std::optional<log::Record> log{};
  Members members{};
  std::string error{};
};

absl::StatusOr<std::string> EncodeJob(const Job& job);
absl::StatusOr<Job> DecodeJob(std::string_view text);
std::string EncodeReport(const Report& report);
absl::StatusOr<Report> DecodeReport(std::string_view text);

}  // namespace bulkhead::discovery
