#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <map>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "supervisor/settings/flag_kinds.h"
#include "supervisor/settings/suggest.h"

namespace bulkhead::supervisor {
namespace {

using Text = std::string_view;

struct Gate {
  Text name;
  bool is_alpha;
  bool Config::*field;
  const char* why_no_effect;
};

constexpr std::array<Gate, 9> kGates = {{
    {"LeaseCheckpoint", true, &Config::lease_checkpoint, nullptr},
    {"StopGRPCServiceOnDefrag", true, &Config::stop_grpc_service_on_defrag, nullptr},
    {"LeaseCheckpointPersist", true, nullptr, "checkpoints are always stored"},
    {"InitialCorruptCheck", true, &Config::initial_corrupt_check, nullptr},
    {"CompactHashCheck", true, &Config::compact_hash_check, nullptr},
    {"SetMemberLocalAddr", true, &Config::set_member_local_addr, nullptr},
    {"PriorityRequest", true, nullptr, "lease expiry is never refused for load"},
    {"FastLeaseKeepAlive", false, nullptr, "a renewal always waits for a ReadIndex round"},
    {"TxnModeWriteWithSharedBuffer", false, nullptr, "it tunes bbolt"},
}};

absl::Status SetFeatureGates(Text value, Settings& settings, Warnings& warnings) {
  std::vector<std::string> items;
  RETURN_IF_ERROR(ParseValue(value, items));
  std::vector<std::string> names = {"AllAlpha", "AllBeta"};
  for (const Gate& gate : kGates) names.emplace_back(gate.name);
  std::map<std::string, bool, std::less<>> given;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    const std::string name(absl::StripAsciiWhitespace(item.substr(0, equals)));
    if (std::find(names.begin(), names.end(), name) == names.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("unrecognized feature gate: ", Quote(name), Suggest(name, names)));
    }
    if (equals == std::string::npos ||
        !ParseValue(ToStd(absl::StripAsciiWhitespace(item.substr(equals + 1))), given[name]).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("expected ", name, "=true or ", name, "=false"));
    }
  }
  for (const Gate& gate : kGates) {
    auto found = given.find(gate.name);
    if (found == given.end()) found = given.find(gate.is_alpha ? "AllAlpha" : "AllBeta");
    if (found == given.end()) continue;
    if (gate.field != nullptr) {
      settings.config.*gate.field = found->second;
    } else if (found->second == gate.is_alpha) {
      warnings.push_back(
          absl::StrCat("feature gate ", ToAbsl(gate.name), " does nothing: ", gate.why_no_effect));
    }
  }
  if (given["LeaseCheckpointPersist"] && !settings.config.lease_checkpoint) {
    return absl::InvalidArgumentError("LeaseCheckpointPersist needs LeaseCheckpoint");
  }
  return absl::OkStatus();
}

std::string GetFeatureGates(const Settings& settings) {
  std::vector<std::string> items;
  for (const Gate& gate : kGates) {
    if (gate.field != nullptr)
      items.push_back(
          absl::StrCat(ToAbsl(gate.name), "=", FormatValue(settings.config.*gate.field)));
  }
  return FormatValue(items);
}

}  // namespace

std::vector<Flag> FeatureFlags() {
  return {
      {.name = "feature-gates",
       .default_value = "",
       .help = "Name=true,... CompactHashCheck (on by default), InitialCorruptCheck, "
               "LeaseCheckpoint, SetMemberLocalAddr and StopGRPCServiceOnDefrag have an effect.",
       .set = SetFeatureGates,
       .get = GetFeatureGates,
       .is_list = true},
      ZeroIfNegative(
          Plain("corrupt-check-time", "0s", &Config::corrupt_check_time,
                "Time between comparisons of the members' whole stores. 0 never compares.")),
      Plain("compact-hash-check-time", "1m", &Config::compact_hash_check_time,
            "Time between comparisons of the hashes taken at compactions."),
      ZeroIfNegative(Plain("downgrade-check-time", "5s", &Config::downgrade_check_time,
                           "Time between checks of a downgrade's progress.")),
  };
}

}  // namespace bulkhead::supervisor
