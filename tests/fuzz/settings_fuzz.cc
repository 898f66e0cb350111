// Any bytes as a YAML file and as an environment file: each is read, or refused by name.
//
// Links: supervisor

#include <absl/strings/match.h>
#include <sys/mman.h>

#include <string>
#include <vector>

#include "shared/base/check.h"
#include "shared/base/fd.h"
#include "supervisor/settings/config_file.h"
#include "supervisor/settings/environment_file.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

void Run(std::string_view input) {
  const Fd file(memfd_create("settings", MFD_CLOEXEC));
  CHECK(WriteWhole(file.get(), input).ok());
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  supervisor::Warnings warnings;
  const auto keys = supervisor::ReadConfigFile(path, warnings);
  CHECK(keys.ok() || absl::StrContains(keys.status().message(), path));
  supervisor::Settings settings;
  for (const auto& [name, given] : keys.value_or(supervisor::RawSettings())) {
    const supervisor::Flag& flag = *supervisor::FindFlag(name);
    if (flag.set && flag.set(given.value, settings, warnings).ok() && flag.get) flag.get(settings);
  }
  const auto variables = supervisor::ReadEnvironmentFile(path, warnings);
  CHECK(variables.ok() || absl::StrContains(variables.status().message(), path));
  for (const supervisor::RawSetting& variable :
       variables.value_or(std::vector<supervisor::RawSetting>()))
    supervisor::SplitWords(variable).IgnoreError();
}

std::vector<std::string> Seeds() {
  return {
      "name: &n 'a'\nsnapshot-count: 1e3\nheartbeat-interval: 0x10\ncorrupt-check-time: 1h\n"
      "initial-cluster: >\n  a=http://[::1]:1/,\n  b=unix://b\nfeature-gates: AllAlpha=true\n",
      "log-rotation-config-json: '{\"maxsize\": 1}'\npeer-transport-security:\n"
      "  allowed-cn: [\"a, b\", c]\ndiscovery-config: {client: {endpoints: [a:1]}}\n---\n",
      "# note\r\nexport ETCD_NAME=\"a\\\"$b\" # c\nDAEMON_ARGS='--name \"x y\"' \\\n z\n",
  };
}

const Target kTarget("settings", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
