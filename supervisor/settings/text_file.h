#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace bulkhead::supervisor {

// The bytes of a file of at most 1 MiB. A file that does not exist is NOT_FOUND, and a file that we
// may not read is PERMISSION_DENIED.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path);
// Ends each line with "\n", removes UTF-8 byte-order marks, and refuses control characters. `path`
// is for the error.
absl::StatusOr<std::string> CleanText(const std::string& path, const std::string& bytes);
// Both of those, for a file that must be UTF-8.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// "path:line"
std::string Place(const std::string& path, size_t line);

// Refuses what a word processor or a web page leaves around a value, which would become part of it.
absl::Status CheckForPasteErrors(std::string_view value);

}  // namespace bulkhead::supervisor
