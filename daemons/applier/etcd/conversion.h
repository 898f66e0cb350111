#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "daemons/applier/etcd/translator.h"
#include "proto/bulkhead/offline.pb.h"
#include "shared/etcd_files/database.h"

// Converts an etcd snapshot (a restore) or a stopped etcd member (an adoption). Each conversion
// writes the new member's log, and returns the database from which to import its store.
namespace bulkhead::applier {

using LogSink = std::function<absl::Status(const offlinepb::LogRecord&)>;

struct ImportSource {
  bolt::Reader database;
  // With the index, term and members at which the store stands in the new log.
  etcd_files::Summary summary;
  std::vector<std::string> warnings;
  // It was restored from a snapshot, and no cluster has run on it since.
  bool is_restored = false;
};

struct NewCluster {
  uint64_t cluster_id = 0;
  uint64_t member_id = 0;
  etcd_files::Members members;
};

// The result equals that of adopting what `etcdutl snapshot restore` makes.
absl::StatusOr<ImportSource> ConvertSnapshot(const std::string& path, const NewCluster& cluster,
                                             const LogSink& log);

struct StoppedMember {
  std::string snap_dir;
  std::string wal_dir;
  std::vector<std::string> peer_urls;  // For a member whose log does not list it yet.
  Translator::Rules rules;
  // How many applied entries to keep, so that a member that stopped earlier needs no snapshot.
  uint64_t catchup_entries = 0;
  bool drop_v2_keys = false;  // Otherwise a member that may have any is refused.
  // What the running members showed: the cluster's version, or that it has left etcd mode.
  uint32_t peers_minor = 0;
  bool has_finished_peers = false;
};

// Reads only the log and its ".snap" file, so etcd may be running.
absl::StatusOr<bool> MayHoldV2Keys(const std::string& snap_dir, const std::string& wal_dir);

absl::StatusOr<ImportSource> ConvertMember(const StoppedMember& member, const LogSink& log,
                                           const etcd_files::ProgressFn& progress);

}  // namespace bulkhead::applier
