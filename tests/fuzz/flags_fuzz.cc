// A command line and an environment, through every check that the supervisor makes of its settings.
// Links: supervisor

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>

#include "shared/base/check.h"
#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flags.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

using supervisor::Flag;
using supervisor::FlagTable;
using Words = std::vector<std::string>;

enum Step : uint8_t { kFlag, kVariable, kWord, kSteps };

// These would have it open whatever path the input names, or look a name up.
bool ReachesOut(const std::string& word) {
  const std::string lower = absl::AsciiStrToLower(word);
  return std::ranges::any_of(
      std::array{"file", "key=", "discovery", "check-config", "check_config"},
      [&](const char* part) { return absl::StrContains(lower, part); });
}

void Run(std::string_view bytes) {
  Words arguments;
  Words environment;
  for (Input input(bytes); !input.empty();) {
    const uint64_t step = input.Choice(kSteps);
    const Flag& flag = FlagTable()[input.Choice(FlagTable().size())];
    std::string word(input.Piece());
    std::erase(word, '\0');  // As in any C string.
    if (step != kWord) word.insert(0, (step == kFlag ? "--" + flag.name : flag.Variable()) + "=");
    if (!ReachesOut(word)) (step == kVariable ? environment : arguments).push_back(word);
  }
  Words warnings;
  const auto settings = supervisor::ReadSettings(arguments, environment, warnings);
  if (!settings.ok()) return CHECK(!settings.status().message().empty());
  if (settings->show_help || settings->show_version) return;

  // What the daemons count on.
  const Config& config = settings->config;
  CHECK(config.heartbeat_interval > Duration{});
  CHECK(config.election_timeout >= 5 * config.heartbeat_interval);
  CHECK(config.RequestTimeout() > config.election_timeout);
  CHECK(config.MessageBytesMax() > config.max_request_bytes);
  CHECK(config.watch_progress_notify_interval > Duration{});
  CHECK(config.max_connections > 0 && config.max_watchers > 0 && config.max_inflight_bytes > 0);
  CHECK(config.max_inflight_bytes < UINT64_MAX / 8);
  CHECK(config.data_dir.starts_with('/') && config.wal_dir.starts_with('/'));
}

// Each flag with its default, which is in the right syntax, and with a number.
std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (size_t i = 0; i < FlagTable().size(); ++i) {
    seeds.push_back(Script().Number(i % 2).Number(i).Piece(FlagTable()[i].default_value));
    seeds.push_back(
        Script().Number(kFlag).Number(i).Piece(i % 2 == 0 ? "0" : "9223372036854775807"));
  }
  Script words;
  for (const char* word : {"-name", "a", "--initial-cluster=a=http://[::1]:1,b=unix://b:2",
                           "--feature-gates=LeaseCheckpoint=true", "--pre-vote", "--"}) {
    words.Number(kWord).Number(0).Piece(word);
  }
  seeds.push_back(words);
  return seeds;
}

const Target kTarget("flags", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
