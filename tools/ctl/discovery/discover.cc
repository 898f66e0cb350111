#include "tools/ctl/discovery/discover.h"

#include <unistd.h>

#include <iostream>
#include <string>

#include "shared/base/log.h"
#include "shared/discovery/job.h"
#include "shared/discovery/srv.h"
#include "tools/ctl/discovery/registry.h"

namespace bulkhead::ctl {
namespace {

void Send(const discovery::Report& report) {
  std::cout << discovery::EncodeReport(report) << std::flush;
}

absl::StatusOr<discovery::Members> FindMembers() {
  std::string text;
  std::getline(std::cin, text);
  const absl::StatusOr<discovery::Job> job = discovery::DecodeJob(text);
  if (!job.ok()) return job.status();
  return job->options.endpoints.empty() ? discovery::FindMembersInDns(*job)
                                        : FindMembersInRegistry(*job);
}

absl::Status Discover(const Globals& /*globals*/) {
  if (isatty(STDIN_FILENO) != 0)
    return absl::InvalidArgumentError(
        "bulkhead runs this command itself; give it the --discovery-* flags");
  log::SetSink(log::Level::kInfo, [](const log::Record& record) { Send({.log = record}); });
  const absl::StatusOr<discovery::Members> members = FindMembers();
  Send({.members = members.value_or(discovery::Members()),
        .error = std::string(members.status().message())});
  return absl::OkStatus();
}

}  // namespace

void AddDiscoverCommand(Command root) {
  root.Add("discover", "Find a new member's cluster. For bulkhead's own use.").Does(Discover);
}

}  // namespace bulkhead::ctl
