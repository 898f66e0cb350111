// bulkheadctl: the command line for a cluster, a running member, and a stopped member's files.

#include <filesystem>
#include <iostream>
#include <string>

#include "shared/base/version.h"
#include "tools/ctl/archive/archive.h"
#include "tools/ctl/cli/command.h"
#include "tools/ctl/cli/run.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/discovery/discover.h"
#include "tools/ctl/migration/migration.h"
#include "tools/ctl/offline/offline_commands.h"
#include "tools/ctl/operate/component.h"
#include "tools/ctl/operate/doctor.h"
#include "tools/ctl/operate/top.h"
#include "tools/ctl/recover/recover.h"
#include "tools/ctl/snapshot/snapshot.h"
#include "tools/ctl/usage/du.h"

namespace bulkhead::ctl {
namespace {

// Scripts that run one of etcd's tools read its lines by position.
void AddVersionCommand(Command root, const std::string& tool, bool etcds_first) {
  root.Section("Help");
  root.Add("version", "Print the version.").IgnoresWords().Does([=](const Globals& /*globals*/) {
    const std::string api = kEtcdVersion;
    const std::string ours = std::string("bulkheadctl version: ") + kVersion + '\n';
    const std::string etcds =
        tool + " version: " + api + "\nAPI version: " + api.substr(0, api.rfind('.')) + '\n';
    std::cout << (etcds_first ? etcds + ours : ours + etcds);
    return absl::OkStatus();
  });
}

void AddCommands(Command root, bool is_etcdctl) {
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
  AddDuCommand(root);
  AddMigrationCommands(root);
  root.Section("The past", /*is_etcdctls=*/false);
  AddArchiveCommands(root);
  AddHistoryCommand(root);
  AddUndeleteCommand(root);
  root.Section("A running member on this host", /*is_etcdctls=*/false);
  AddComponentCommands(root);
  AddTopCommand(root);
  AddDiscoverCommand(root);
  root.Section("A stopped member's files", /*is_etcdctls=*/false);
  AddOfflineCommands(root);
  AddVersionCommand(root, "etcdctl", is_etcdctl);
}

void AddEtcdutlCommands(Command root) {
  static Duration unused_timeout = std::chrono::seconds(10);
  root.Option("--timeout", unused_timeout, "Does nothing: a directory in use is refused.");
  const Command snapshot = root.Add("snapshot", "Check and restore backups.");
  AddSnapshotStatus(snapshot);
  AddSnapshotRestore(snapshot);
  AddEtcdutlFileCommands(root);
  AddVersionCommand(root, "etcdutl", /*etcds_first=*/true);
}

}  // namespace
}  // namespace bulkhead::ctl

int main(int argc, char** argv) {
  namespace ctl = bulkhead::ctl;
  if (const std::optional<int> status = ctl::ServeStartCheck(argc, argv)) return *status;
  const std::string name = argc > 0 ? std::filesystem::path(argv[0]).filename() : "";
  if (name.starts_with("etcdutl")) return ctl::Run(argc, argv, ctl::AddEtcdutlCommands);
  return ctl::Run(argc, argv, [&name](ctl::Command root) {
    ctl::AddCommands(root, name.starts_with("etcdctl"));
  });
}
