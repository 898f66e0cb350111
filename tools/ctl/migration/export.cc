#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <map>

#include "shared/base/status.h"
#include "shared/data_dir/layout.h"
#include "shared/offline/run.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/migration/migration.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

namespace fs = std::filesystem;
using disk::Path;

// In the data directory. The first is etcd's member directory until the two are exchanged.
constexpr const char* kStagingDir = "member.exporting";
constexpr const char* kOldMemberDir = "member.bulkhead";
// In a log's directory that lies elsewhere.
constexpr const char* kOldLogDir = "bulkhead-wal";

// Files that belong to anyone else would keep etcd from starting.
absl::Status CheckOwner(const Path& member) {
  struct stat facts {};
  if (stat(member.c_str(), &facts) != 0 || facts.st_uid == geteuid()) return absl::OkStatus();
  return absl::FailedPreconditionError("run this as the user who owns " + disk::Show(member));
}

// Neither program starts on the result, and both say why, until the directories are exchanged.
absl::Status PlaceLog(const Path& staged, const Path& wal) {
  const Path file = disk::FindByExtension(staged, ".wal");
  const Path draft = wal / "exporting.tmp";
  std::error_code error;
  fs::copy_file(file, draft, fs::copy_options::overwrite_existing, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot write " + disk::Show(draft));
  if (fsync(Fd(open(draft.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0)
    return ErrnoError("cannot sync " + disk::Show(draft));
  RETURN_IF_ERROR(disk::Move(draft, wal / file.filename()));
  return disk::RemoveTree(staged);
}

absl::Status SetLogAside(const Path& wal) {
  RETURN_IF_ERROR(disk::RemoveTree(wal / kOldLogDir));
  RETURN_IF_ERROR(disk::MakeDir(wal / kOldLogDir));
  for (const Path& path : disk::List(wal)) {
    const bool is_ours = path.extension() == ".seg" || path.extension() == ".tmp" ||
                         path.extension() == ".lock" || path.filename() == data_dir::kLabelFile ||
                         path.filename() == "etcd-wal";
    if (is_ours) RETURN_IF_ERROR(disk::Move(path, wal / kOldLogDir / path.filename()));
  }
  return absl::OkStatus();
}

absl::Status ExportMember(const std::string& directory, const SourceFlags& source) {
  ASSIGN_OR_RETURN(arguments, source.OfMember(directory));
  const Path member = arguments.find("source-member")->second;
  const Path wal = arguments.find("source-wal")->second;
  const Path data = member.parent_path();
  const Path staging = data / kStagingDir;
  RETURN_IF_ERROR(CheckOwner(member));
  Fd lock;
  RETURN_IF_ERROR(disk::Lock(data, lock));

  const DeferredStop stop;
  RETURN_IF_ERROR(disk::RemoveTree(staging));
  RETURN_IF_ERROR(disk::MakeDir(staging));
  absl::Cleanup remove_staging = [&] { disk::RemoveTree(staging).IgnoreError(); };
  ProgressMeter meter(std::chrono::seconds(2));
  offline::Listener listener = meter.Listener();
  std::map<std::string, int64_t> facts;
  listener.on_fact = [&facts](const std::string& name, int64_t value) { facts[name] = value; };
  RETURN_IF_ERROR(offline::Run("bulkhead-apply", "export-etcd", staging, arguments, listener));

  std::error_code ignored;
  const bool is_log_apart = !fs::equivalent(wal, member / data_dir::kDefaultWalDir, ignored);
  if (is_log_apart) RETURN_IF_ERROR(PlaceLog(staging / data_dir::kDefaultWalDir, wal));
  RETURN_IF_ERROR(disk::RemoveTree(data / kOldMemberDir));
  // In one step, since either program would take a directory with no member for a new one's.
  if (renameat2(AT_FDCWD, staging.c_str(), AT_FDCWD, member.c_str(), RENAME_EXCHANGE) != 0)
    return ErrnoError("cannot exchange " + disk::Show(staging) + " and " + disk::Show(member));
  std::move(remove_staging).Cancel();
  RETURN_IF_ERROR(disk::Move(staging, data / kOldMemberDir));
  if (is_log_apart) RETURN_IF_ERROR(SetLogAside(wal));
  std::cout << "exported the log up to entry " << facts["last-index"] << "; start etcd 3."
            << facts["minor"] << " with the same flags\nonce it is healthy, remove "
            << disk::Show(data / kOldMemberDir) << '\n';
  return absl::OkStatus();
}

}  // namespace

void AddMigrationExport(Command migration) {
  const auto directory = std::make_shared<std::string>();
  const auto source = std::make_shared<SourceFlags>();
  migration.Add("export", "Turn a stopped member back into an etcd member.")
      .Takes("", 0, 0)
      .Required("--data-dir", *directory, "Its data directory.")
      .Option("--wal-dir", source->wal_dir, "Its log, if that is not in <data-dir>/member/wal.")
      .Does([=](const Invocation& /*call*/) { return ExportMember(*directory, *source); });
}

}  // namespace bulkhead::ctl
