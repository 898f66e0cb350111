#pragma once

#include "tools/ctl/cli/command.h"

// The commands that talk to a cluster through etcd's API.
namespace bulkhead::ctl {

void AddKeyCommands(Command root);  // get, put, del and compaction.
void AddTxnCommand(Command root);
void AddWatchCommand(Command root);
void AddLeaseCommands(Command root);
void AddLockCommands(Command root);  // lock and elect.
void AddMemberCommands(Command root);
void AddEndpointCommands(Command root);
void AddMaintenanceCommands(Command root);  // alarm, defrag, move-leader and downgrade.
void AddAuthCommands(Command root);
void AddUserCommands(Command root);
void AddRoleCommands(Command root);
void AddMirrorCommand(Command root);
void AddCheckCommands(Command root);

}  // namespace bulkhead::ctl
