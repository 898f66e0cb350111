#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "proto/etcd/raft_files.pb.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::applier {

// The v2 store in a ".snap" file. Before etcd 3.6, this and the log say who the members are, and
// the database's list may be wrong.
struct V2Store {
  static std::string FileName(const etcdfilepb::SnapshotMark& snapshot);
  static absl::StatusOr<V2Store> Read(const std::string& path);

  etcd_files::Members members;  // Without their names.
  bool has_user_keys = false;
};

// The name of a database that the leader sent, until etcd renames it to "db".
std::string ReceivedDatabaseName(const etcdfilepb::SnapshotMark& snapshot);

}  // namespace bulkhead::applier
