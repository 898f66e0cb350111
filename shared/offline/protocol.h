#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// Only a daemon knows its own files, so work on a stopped member is done by running the daemon as
//
//   bulkhead-apply offline VERSION COMMAND DIRECTORY [NAME=VALUE]...
//
// It holds DIRECTORY's lock while it works, and exits with 0 if it succeeded. Its standard output
// is the command's. Its standard error has lines for the program that ran it, with C escapes:
//
//   progress DONE TOTAL STAGE
//   fact NAME INTEGER
//   warning TEXT
//   error CODE TEXT
namespace bulkhead::offline {

inline constexpr std::string_view kModeWord = "offline";
inline constexpr std::string_view kProtocolVersion = "1";

inline constexpr std::string_view kProgressWord = "progress ";
inline constexpr std::string_view kFactWord = "fact ";
inline constexpr std::string_view kWarningWord = "warning ";
inline constexpr std::string_view kErrorWord = "error ";

using Arguments = std::multimap<std::string, std::string, std::less<>>;

// In bytes. A stage ends with `done` equal to `total`.
struct Progress {
  std::string stage;
  uint64_t done = 0;
  uint64_t total = 0;
};

}  // namespace bulkhead::offline
