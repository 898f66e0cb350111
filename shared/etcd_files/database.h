#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "shared/bolt/reader.h"
#include "shared/etcd_files/members.h"

// etcd's database: a member's "snap/db", or a snapshot, which is that and then its SHA-256.
namespace bulkhead::etcd_files {

// Called repeatedly during a long read, and finally with `done` equal to `total`.
using ProgressFn = std::function<void(uint64_t done, uint64_t total)>;

// DATA_LOSS, for a row that makes no sense.
absl::Status DamagedRow(const bolt::Reader& database, std::string_view bucket,
                        std::string_view key);

// The 5 of "3.5.0", or 0 for a text that is no version.
uint32_t MinorOf(std::string_view version);

// The database's metadata: everything except keys, leases, users, roles and alarms.
struct Summary {
  // Fails for a database that is not etcd's, or is from a release after 3.7.
  static absl::StatusOr<Summary> Read(const bolt::Reader& database);

  uint64_t index = 0;           // Of the last entry applied.
  uint64_t term = 0;            // Of that entry; 0 before etcd 3.5.
  std::string storage_version;  // Empty before etcd 3.6.
  uint32_t cluster_minor = 0;   // Of the cluster's version, or 0 before it is decided.
  int64_t compact_revision = -1;
  bool auth_enabled = false;
  uint64_t auth_revision = 0;
  Members members;
};

// Whether a file of this size ends in a digest.
bool HasDigest(uint64_t file_bytes);
// Fails unless the file ends in the digest of the rest.
absl::Status CheckDigest(const disk::InputFile& file, const ProgressFn& progress);

// What `etcdutl snapshot status` prints.
struct SnapshotStatus {
  // Checks the structure of the whole database. It reads the keys again for every
  // `keys_in_memory_max` rows beyond the first, so as to count them in bounded memory.
  static absl::StatusOr<SnapshotStatus> Read(const bolt::Reader& database,
                                             const ProgressFn& progress,
                                             uint64_t keys_in_memory_max = 3'000'000);

  uint32_t hash = 0;
  int64_t revision = 0;
  uint64_t live_keys = 0;
  uint64_t bytes = 0;
  std::string storage_version;
};

}  // namespace bulkhead::etcd_files
