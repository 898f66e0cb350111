// bulkheadctl: the command line for a cluster, a running member, and a stopped member's files.

#include <iostream>

#include "shared/base/version.h"
#include "tools/ctl/command.h"
#include "tools/ctl/component.h"
#include "tools/ctl/discover.h"
#include "tools/ctl/offline_commands.h"
#include "tools/ctl/snapshot.h"
#include "tools/ctl/top.h"

namespace bulkhead::ctl {
namespace {

void AddCommands(Command root) {
  AddComponentCommands(root);
  AddTopCommand(root);
  AddDiscoverCommand(root);
  AddSnapshotCommands(root);
  AddOfflineCommands(root);
  root.Add("version", "Print the version.").Does([](const Globals& /*globals*/) {
    std::cout << "bulkheadctl version: " << kVersion << '\n';
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace bulkhead::ctl

int main(int argc, char** argv) {
  return bulkhead::ctl::Run(argc, argv, bulkhead::ctl::AddCommands);
}
