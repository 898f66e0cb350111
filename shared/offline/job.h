#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/time.h"
#include "shared/offline/protocol.h"

// The daemon's side of protocol.h.
namespace bulkhead::offline {

// Ends the process with this error, from any thread.
[[noreturn]] void Fail(const absl::Status& status);
void Warn(std::string_view text);
// Gives the caller one of the command's results.
void Tell(std::string_view name, int64_t value);

// One command's directory and arguments, and its way to report progress.
class Job {
 public:
  Job(std::string directory, Arguments arguments)
      : directory_(std::move(directory)), arguments_(std::move(arguments)) {}

  const std::string& directory() const { return directory_; }
  bool Has(std::string_view name) const { return arguments_.contains(name); }
  // An argument that is missing or malformed ends the process.
  const std::string& Text(std::string_view name) const;
  uint64_t Number(std::string_view name) const;
  std::vector<std::string> All(std::string_view name) const;

  // Cheap enough to call for every row: it passes on a few calls a second.
  void Report(std::string_view stage, uint64_t done, uint64_t total);

 private:
  const std::string directory_;
  const Arguments arguments_;
  TimePoint next_report_;
};

using Commands = std::map<std::string, std::function<absl::Status(Job&)>, std::less<>>;

// Runs one of `commands` and returns the exit status. Returns nothing if the command line does not
// ask for an offline command.
std::optional<int> Serve(int argc, char** argv, const Commands& commands);

}  // namespace bulkhead::offline
