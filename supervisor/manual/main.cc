// Prints bulkhead's man page, or its completion script for a shell, from the flag table.

#include <iostream>
#include <optional>
#include <string>

#include "shared/manual/outline.h"
#include "supervisor/settings/flag_help.h"

namespace bulkhead::supervisor {
namespace {

manual::Outline Describe() {
  manual::Outline program{
      .name = "bulkhead",
      .usage = "[FLAGS]",
      .help = "run one member of a replicated key-value store that serves etcd's API",
      .details =
          "It supervises the member's Raft, log, applier and front-end processes. A flag may also "
          "be given as a variable: ETCD_DATA_DIR for --data-dir. Lists are separated by commas."};
  for (const FlagTopic& topic : FlagTopics()) {
    for (const Flag& flag : topic.flags) {
      if (!flag.is_listed || flag.name == "help") continue;
      program.flags.push_back({.name = flag.name,
                               .value_name = flag.is_bool ? "" : "VALUE",
                               .default_value = flag.default_value,
                               .help = Meaning(flag),
                               .section = std::string(topic.title)});
    }
  }
  program.commands = {
      {.name = "gateway",
       .help = "Forward TCP connections to a cluster's members.",
       .commands = {{.name = "start", .usage = "[FLAGS]", .help = "--help lists its flags."}}},
      {.name = "grpc-proxy",
       .help = "Serve the API in front of a cluster, sharing watches and caching reads.",
       .commands = {{.name = "start", .usage = "[FLAGS]", .help = "--help lists its flags."}}}};
  return program;
}

std::optional<std::string> Generate(const std::string& what) {
  if (what != "man") return manual::CompletionScript(Describe(), what);
  return manual::ManPage(
      Describe(),
      {{"SIGNALS",
        "SIGTERM and SIGINT stop the member. SIGHUP makes it read its settings again and replace "
        "each process whose binary has changed."},
       {"SEE ALSO", "bulkheadctl(1)"}});
}

}  // namespace
}  // namespace bulkhead::supervisor

int main(int argc, char** argv) {
  const auto text = bulkhead::supervisor::Generate(argc == 2 ? argv[1] : "");
  if (!text) std::cerr << "usage: describe_bulkhead man|bash|zsh|fish|powershell\n";
  return text && std::cout << *text << std::flush ? 0 : 2;
}
