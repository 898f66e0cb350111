// bulkheadctl: the command line for a cluster, a running member, and a stopped member's files.

#include <iostream>
#include <string_view>

#include "shared/base/version.h"
#include "tools/ctl/cluster_commands.h"
#include "tools/ctl/command.h"
#include "tools/ctl/component.h"
#include "tools/ctl/discover.h"
#include "tools/ctl/offline_commands.h"
#include "tools/ctl/snapshot.h"
#include "tools/ctl/top.h"

namespace bulkhead::ctl {
namespace {

void AddCommands(Command root) {
  root.Section("Keys");
  AddKeyCommands(root);
  AddTxnCommand(root);
  AddWatchCommand(root);
  AddLeaseCommands(root);
  AddLockCommands(root);
  root.Section("Users");
  AddAuthCommands(root);
  AddUserCommands(root);
  AddRoleCommands(root);
  root.Section("The cluster");
  AddMemberCommands(root);
  AddEndpointCommands(root);
  AddMaintenanceCommands(root);
  AddSnapshotCommands(root);
  AddMirrorCommand(root);
  AddCheckCommands(root);
  root.Section("The cluster", /*is_etcdctls=*/false);
  AddDoctorCommand(root);
  root.Section("A running member on this host", /*is_etcdctls=*/false);
  AddComponentCommands(root);
  AddTopCommand(root);
  AddDiscoverCommand(root);
  root.Section("A stopped member's files", /*is_etcdctls=*/false);
  AddOfflineCommands(root);
  root.Section("Help");
  root.Add("version", "Print the version.").IgnoresWords().Does([](const Globals& /*globals*/) {
    const std::string_view api = kEtcdVersion;
    std::cout << "bulkheadctl version: " << kVersion << "\netcdctl version: " << api
              << "\nAPI version: " << api.substr(0, api.rfind('.')) << '\n';
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace bulkhead::ctl

int main(int argc, char** argv) {
  return bulkhead::ctl::Run(argc, argv, bulkhead::ctl::AddCommands);
}
