#pragma once

#include <absl/status/statusor.h>

#include "daemons/raft/core/log.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/bulkhead/peer.pb.h"

// Makes a Log from what is on disk, or for a new cluster.
namespace bulkhead::raft {

// What an applier reported with StoreState.
struct StoreSummary {
  static absl::StatusOr<StoreSummary> Parse(const ipc::Message& message);

  EntryId applied{};
  Membership membership;
  // An entry that an earlier applier applied, and that is therefore committed.
  EntryId served{};
  uint64_t format = 0;  // As ipc::StoreState::store_format.
  // If it is not empty, the store is withheld for this reason, and the rest says nothing.
  std::string damage{};
};

// Fails if the state contradicts itself.
absl::StatusOr<Log::Contents> ReadLogState(const ipcpb::LogState& state);

// The sizes of a log's entries are kept in its identity. Saving returns whether they have grown.
void LoadSizes(const peerpb::Identity& identity, Log::Contents& contents);
bool SaveSizes(const LogSizes& sizes, peerpb::Identity& identity);

// Gives a founder's empty log the entry that every founder starts with.
void AppendFirstEntry(const peerpb::Identity& identity, Log& log);

// Commits the whole log, followed by a change that leaves this member as the only one. The commit
// index on disk may lag behind acknowledged writes, so cutting the log there could lose them.
void ForceNewCluster(const peerpb::Identity& identity, Log& log);

}  // namespace bulkhead::raft
