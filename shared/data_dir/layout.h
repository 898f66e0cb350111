#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "shared/disk/paths.h"

// What lies where in a member's directories. docs/formats.md describes it.
namespace bulkhead::data_dir {

using disk::Path;

// In the data directory.
inline constexpr const char* kMemberDir = "member";
inline constexpr const char* kRestoringDir = "member.restoring";  // Becomes kMemberDir.
// Every etcd refuses a data directory that has both kMemberDir and this. It is a file while an
// adoption renames files, and a directory while an export does.
inline constexpr const char* kChangeOverMark = "proxy";
inline constexpr const char* kExportNoteFile = "wal-dir";  // In that directory. It has the path.
// In the member directory.
inline constexpr const char* kStoreDir = "store";
inline constexpr const char* kDefaultWalDir = "wal";
inline constexpr const char* kEtcdSnapDir = "snap";
inline constexpr const char* kRuntimeDir = "run";  // Release 0.1.0 has it in the data directory.
inline constexpr const char* kStagingDir = "importing";
inline constexpr const char* kExportStagingDir = "exporting";
inline constexpr const char* kOldSnapDir = "etcd-snap";  // What an adoption sets aside.
// In the log's directory.
inline constexpr const char* kOldWalDir = "etcd-wal";  // Likewise.
inline constexpr const char* kLogStagingDir = "importing-log";
// In both.
inline constexpr const char* kLabelFile = "bulkhead.json";

// Ties the two directories to each other and to the member.
struct Label {
  static absl::StatusOr<std::optional<Label>> Read(const Path& dir);
  absl::Status Write(const Path& dir) const;

  std::string name;
  std::string instance;  // Random, and the same in both directories.
  // These identify the member if it is started under another name. Empty if they are not known.
  std::vector<std::string> peer_urls{};
  bool takes_any_name = false;  // Restored as a cluster's only member, and not started since.
};

// Removes the control sockets that a stopped member left in `dir`, and nothing else.
void RemoveSockets(const Path& dir);
// Removes the directory in which release 0.1.0 kept those sockets, unless it holds anything else.
void RemoveOldRuntimeDir(const Path& data_dir);

// Puts a file where etcd needs a directory, unless it is there. Started here by mistake, etcd would
// otherwise begin an empty cluster and delete our log.
absl::Status KeepEtcdOut(const Path& member_dir);

}  // namespace bulkhead::data_dir
