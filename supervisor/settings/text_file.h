#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace bulkhead::supervisor {

// A small file's text as UTF-8, with "\n" between lines and no byte-order mark, however an editor
// saved it. A file that does not exist is NOT_FOUND, and one that we may not read is
// PERMISSION_DENIED.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

// "path:line"
std::string Place(const std::string& path, size_t line);

// Refuses what a word processor or a web page leaves around a value, which would become part of it.
absl::Status CheckForPasteErrors(std::string_view value);

}  // namespace bulkhead::supervisor
