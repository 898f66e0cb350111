#pragma once

#include <string>

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// verify, hashkv, wal dump and db dump, which read a stopped member's files.
void AddOfflineCommands(Command root);
// defrag, hashkv and migrate, with etcdutl's arguments.
void AddEtcdutlFileCommands(Command root);

// defrag --data-dir.
absl::Status DefragOffline(const std::string& data_dir);

}  // namespace bulkhead::ctl
