#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "supervisor/settings/settings.h"

// The table of the server's flags. To add a flag:
//
// 1. Add a field for its value: to Config (shared/config/config.h) if a daemon needs it, and
//    otherwise to Settings (settings.h). Give a field of Config the flag's default, since a daemon
//    keeps that value under a supervisor from before the flag existed.
// 2. For a field of Config, add a FIELD line to the list in shared/control/protocol.cc, which
//    carries it to the daemons.
// 3. Add a row to table/flags_<topic>.cc, such as
//        Plain("max-txn-ops", "128", &Config::max_txn_ops, "Operations allowed in a transaction."),
//    flag_kinds.h has the kinds of row, with limits and choices. A check that involves several
//    flags goes in Check, in flags.cc.
// 4. Build settings_test and run `BULKHEAD_UPDATE_DOCS=1 build/tests/settings_test`, which rewrites
//    the tables in docs/configuration.md. Without the variable it fails if they are out of date. It
//    also fails if you forgot step 2, and supervisor_test fails if the two defaults differ.
//
// The row also gives the ETCD_* variable, the YAML key, --help, --check-config, the man page and
// shell completion. A change of the flag takes a restart. CONTRIBUTING.md says how to make it
// reload.
namespace bulkhead::supervisor {

using Warnings = std::vector<std::string>;

// One setting: a flag, an ETCD_* variable, a YAML key, and an entry in --help and in
// docs/configuration.md.
struct Flag {
  enum class Support : uint8_t {
    kWorks,
    kNoEffect,  // Accepted with a warning; `help` says why it does nothing.
    kRefused,   // Ignoring it would be unsafe, so any value but its default is an error.
    kRenamed,   // Read as `successor`, with a warning.
  };
  using Setter = std::function<absl::Status(std::string_view value, Settings&, Warnings&)>;
  using Getter = std::function<std::string(const Settings&)>;

  Flag WithYamlKey(std::string key) && {
    yaml_key = std::move(key);
    return std::move(*this);
  }
  Flag Secret() && {
    is_secret = true;
    return std::move(*this);
  }
  Flag Command() && {
    is_command = true;
    return std::move(*this);
  }

  std::string YamlKey() const { return yaml_key.empty() ? name : yaml_key; }
  std::string Variable() const;  // Empty if it has none.

  std::string name;
  std::string default_value;
  std::string help;
  Setter set;            // Always called, in the table's order: with the default if need be.
  bool is_bool = false;  // Takes a value only after "=".
  Support support = Support::kWorks;
  Getter get = nullptr;      // For --check-config, which otherwise prints the value as given.
  std::string yaml_key{};    // As "parent.key", where it is not the flag's name.
  bool is_list = false;      // May be a YAML sequence.
  bool is_duration = false;  // A bare number in YAML means nanoseconds.
  bool is_secret = false;
  bool is_command = false;  // Like --help or --config-file: not a setting of the member.
  bool is_listed = true;    // In --help and in suggestions.
  std::string successor{};  // A flag or a feature gate.
};

struct FlagTopic {
  std::string_view title;
  std::vector<Flag> flags;
};

// Each is in table/flags_<topic>.cc.
std::vector<Flag> CommandFlags();
std::vector<Flag> MemberFlags();
std::vector<Flag> ClusterFlags();
std::vector<Flag> DiscoveryFlags();
std::vector<Flag> ServingFlags();
std::vector<Flag> TlsFlags();
std::vector<Flag> AuthFlags();
std::vector<Flag> MonitoringFlags();
std::vector<Flag> LogFlags();
std::vector<Flag> ProcessFlags();
std::vector<Flag> PriorityFlags();
std::vector<Flag> FeatureFlags();
std::vector<Flag> UnusedFlags();
std::vector<Flag> RenamedFlags(const std::vector<FlagTopic>& current);

// Reads the key files that --auth-token names.
absl::Status CheckAuth(const Config& config, Warnings& warnings);

// Every flag, in the order of --help.
const std::vector<FlagTopic>& FlagTopics();
const std::vector<Flag>& FlagTable();
// Null if there is none.
const Flag* FindFlag(std::string_view name);

}  // namespace bulkhead::supervisor
