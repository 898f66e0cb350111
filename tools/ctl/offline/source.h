#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "shared/archive/catalog.h"
#include "shared/offline/protocol.h"
#include "tools/ctl/cli/command.h"

// Where a past state comes from: an archive, or a stopped member's files. The applier builds that
// state, from the arguments that are made here.
namespace bulkhead::ctl {

struct SourceFlags {
  // `wal_flag` is the name of the flag for a stopped member's log.
  void AddTo(Command& command, const std::string& wal_flag);
  // Whether any flag asks for more than a snapshot file can give.
  bool any() const;

  // Each says on standard error what it chose.
  absl::StatusOr<offline::Arguments> OfArchive(const disk::Path& dir) const;
  // `path` is a data directory, its "member", or where etcd's database would be in that.
  absl::StatusOr<offline::Arguments> OfMember(const disk::Path& path) const;

  int64_t revision = 0;
  bool has_revision = false;
  std::string time;
  std::string wal_dir;
  bool committed_only = false;
};

// The member directory that `path` stands for, as in OfMember. Empty if there is none.
disk::Path FindMemberDir(const disk::Path& path);
// Fails unless the log is that member's.
absl::Status CheckLabels(const disk::Path& member_dir, const disk::Path& wal_dir);

offline::Arguments ArgumentsOf(const archive::Catalog& catalog, const archive::Moment& moment);
// Runs one of the applier's export commands, and opens the file that it wrote.
absl::StatusOr<Fd> Export(const std::string& command, offline::Arguments arguments);

}  // namespace bulkhead::ctl
