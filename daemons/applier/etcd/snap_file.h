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
  static std::optional<V2Store> Parse(const std::string& text);

  etcd_files::Members members;  // Without their names.
  bool has_user_keys = false;
};

// What etcd sends before a database, and keeps in a ".snap" file. The members are in etcd mode.
etcdfilepb::RaftSnapshot DescribeSnapshot(uint64_t index, uint64_t term,
                                          const etcd_files::Members& members);
std::string EncodeSnapFile(const etcdfilepb::RaftSnapshot& snapshot);

// The name of a database that the leader sent, until etcd renames it to "db".
std::string ReceivedDatabaseName(const etcdfilepb::SnapshotMark& snapshot);

}  // namespace bulkhead::applier
