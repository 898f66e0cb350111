#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/settings/flag_table.h"

// Gathers the text of each setting from wherever it was written. Text that cannot be read is
// INVALID_ARGUMENT.
namespace bulkhead::supervisor {

struct RawSetting {
  // What the user wrote, after its place if that is a file: "--name", "a.env:3: ETCD_NAME".
  std::string Source() const { return place.empty() ? key : place + ": " + key; }

  std::string key;
  std::string place;  // "file:line", or empty.
  std::string value;
};

using RawSettings = std::map<std::string, RawSetting, std::less<>>;  // By the flag's name.

// Reads the command line, the variables, and the files that they name, and settles which wins.
absl::StatusOr<RawSettings> GatherRawSettings(const std::vector<std::string>& arguments,
                                              const std::vector<std::string>& environment,
                                              Warnings& warnings);

// A file in etcd's YAML or JSON form.
absl::StatusOr<RawSettings> ReadConfigFile(const std::string& path, Warnings& warnings);

// The assignments in a file in the form of systemd's EnvironmentFile, in order.
absl::StatusOr<std::vector<RawSetting>> ReadEnvironmentFile(const std::string& path,
                                                            Warnings& warnings);

// Splits at spaces outside quotes, as systemd does with a variable in ExecStart.
absl::StatusOr<std::vector<std::string>> SplitWords(const RawSetting& variable);

// The closest of `known`, or nothing if none is close.
std::string Closest(std::string_view word, const std::vector<std::string>& known);
// "; did you mean X?" for that word, or nothing.
std::string Suggest(std::string_view word, const std::vector<std::string>& known);

}  // namespace bulkhead::supervisor
