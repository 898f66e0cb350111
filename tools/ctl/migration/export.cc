#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "shared/base/status.h"
#include "shared/data_dir/layout.h"
#include "shared/disk/lock_files.h"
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

// In the data directory. It becomes data_dir::kChangeOverMark.
constexpr const char* kMarkDraft = "member.exporting";
// In the member directory, which may be on another disk than the data directory.
constexpr const char* kOldMemberDir = "bulkhead";
// In the log's directory. Our log goes to the first only if that directory lies apart.
constexpr const char* kOldLogDir = "bulkhead-wal";
constexpr const char* kLogDraft = "etcd-log.exporting";

// Files that belong to anyone else would keep etcd from starting.
absl::Status CheckOwner(const Path& member) {
  struct stat facts {};
  if (stat(member.c_str(), &facts) != 0 || facts.st_uid == geteuid()) return absl::OkStatus();
  return absl::FailedPreconditionError("run this as the user who owns " + disk::Show(member));
}

dev_t DeviceOf(const Path& path) {
  struct stat facts {};
  return stat(path.c_str(), &facts) == 0 ? facts.st_dev : 0;
}

Path StagedLog(const Path& staged) {
  return disk::FindByExtension(staged / data_dir::kDefaultWalDir, ".wal");
}

absl::Status CopySynced(const Path& from, const Path& to) {
  std::error_code error;
  fs::copy_file(from, to, fs::copy_options::overwrite_existing, error);
  if (error) {
    disk::RemoveTree(to).IgnoreError();
    return absl::ErrnoToStatus(error.value(), "cannot write " + disk::Show(to));
  }
  if (fsync(Fd(open(to.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0)
    return ErrnoError("cannot sync " + disk::Show(to));
  return disk::SyncDir(to.parent_path());
}

// Builds etcd's files beside ours, and commits by leaving a mark, on which neither
// program starts. The steps after that can be repeated, so another run finishes an interrupted one.
class Exporter {
 public:
  explicit Exporter(const Path& data)
      : data_(data),
        member_(data / data_dir::kMemberDir),
        staging_(member_ / data_dir::kExportStagingDir),
        old_(member_ / kOldMemberDir),
        mark_draft_(data / kMarkDraft),
        mark_(data / data_dir::kChangeOverMark) {}

  absl::Status Run(const SourceFlags& source) {
    RETURN_IF_ERROR(CheckOwner(member_));
    Fd lock;
    RETURN_IF_ERROR(disk::Lock(data_, lock));
    const DeferredStop stop;
    if (!disk::Exists(mark_ / data_dir::kExportNoteFile)) RETURN_IF_ERROR(Build(source));
    RETURN_IF_ERROR(Install());
    std::cout << "exported the member; start etcd with the same flags\nonce it is healthy, remove "
              << disk::Show(old_) << '\n';
    return absl::OkStatus();
  }

 private:
  absl::Status Build(const SourceFlags& source) const {
    if (disk::Exists(member_ / data_dir::kEtcdSnapDir / "db"))
      return absl::FailedPreconditionError(disk::Show(data_) + " has etcd's files already");
    ASSIGN_OR_RETURN(arguments, source.OfMember(data_));
    const Path wal = arguments.find("source-wal")->second;
    RETURN_IF_ERROR(disk::RemoveTree(staging_));
    RETURN_IF_ERROR(disk::MakeDir(staging_));
    absl::Cleanup remove_staging = [this] { disk::RemoveTree(staging_).IgnoreError(); };
    RETURN_IF_ERROR(offline::Run("bulkhead-apply", "export-etcd", staging_, arguments,
                                 ProgressMeter(std::chrono::seconds(2)).Listener()));
    // The log's directory may be on another disk, which must not run out after the commit.
    RETURN_IF_ERROR(CopySynced(StagedLog(staging_), wal / kLogDraft));
    RETURN_IF_ERROR(disk::RemoveTree(old_));
    RETURN_IF_ERROR(disk::RemoveTree(wal / kOldLogDir));
    RETURN_IF_ERROR(disk::MakeDir(mark_draft_));
    RETURN_IF_ERROR(disk::WriteFile(mark_draft_ / data_dir::kExportNoteFile, wal.string()));
    std::move(remove_staging).Cancel();
    return disk::Move(mark_draft_, mark_);
  }

  absl::Status Install() const {
    std::string path;
    std::getline(std::ifstream(mark_ / data_dir::kExportNoteFile), path, '\0');
    const Path wal = path;
    if (!disk::Exists(wal / kLogDraft) && disk::FindByExtension(wal, ".wal").empty())
      return absl::FailedPreconditionError("cannot find the log in " + disk::Show(wal) +
                                           "; is it mounted?");
    // An earlier run may have died between a change and its sync.
    for (const Path& dir : {data_, member_, wal}) RETURN_IF_ERROR(disk::SyncDir(dir));
    if (disk::Exists(wal / kLogDraft)) {
      RETURN_IF_ERROR(SetAside(wal));
      RETURN_IF_ERROR(disk::Move(wal / kLogDraft, wal / StagedLog(staging_).filename()));
    }
    if (const Path snap = staging_ / data_dir::kEtcdSnapDir; disk::Exists(snap))
      RETURN_IF_ERROR(disk::Move(snap, member_ / data_dir::kEtcdSnapDir));
    RETURN_IF_ERROR(disk::RemoveTree(staging_));
    RETURN_IF_ERROR(disk::Move(mark_, mark_draft_));
    return disk::RemoveTree(mark_draft_);
  }

  absl::Status SetAside(const Path& wal) const {
    std::error_code ignored;
    const bool is_apart = !fs::equivalent(wal, member_ / data_dir::kDefaultWalDir, ignored) ||
                          DeviceOf(wal) != DeviceOf(member_);
    const Path old_log = is_apart ? wal / kOldLogDir : old_ / data_dir::kDefaultWalDir;
    RETURN_IF_ERROR(disk::MakeDir(old_));
    RETURN_IF_ERROR(disk::MakeDir(old_log));
    for (const Path& path : disk::List(wal)) {
      const Path name = path.filename();
      if (name.extension() == ".seg" || name.extension() == ".tmp" || name == disk::kLogLockFile ||
          name == data_dir::kLabelFile || name == data_dir::kOldWalDir) {
        RETURN_IF_ERROR(disk::Move(path, old_log / name));
      }
    }
    for (const Path& path : disk::List(member_)) {
      const bool holds_log = fs::equivalent(path, wal, ignored) ||
                             (wal / "").string().starts_with((path / "").string());
      const bool is_mount = !fs::is_symlink(path, ignored) && fs::is_directory(path, ignored) &&
                            DeviceOf(path) != DeviceOf(member_);
      if (!holds_log && !is_mount && path != old_ && path != staging_ &&
          path.filename() != data_dir::kDefaultWalDir)
        RETURN_IF_ERROR(disk::Move(path, old_ / path.filename()));
    }
    return absl::OkStatus();
  }

  const Path data_;
  const Path member_;
  const Path staging_;
  const Path old_;
  const Path mark_draft_;
  const Path mark_;
};

}  // namespace

void AddMigrationExport(Command migration) {
  const auto directory = std::make_shared<std::string>();
  const auto source = std::make_shared<SourceFlags>();
  migration.Add("export", "Turn a stopped member back into an etcd member.")
      .Takes("", 0, 0)
      .Required("--data-dir", *directory, "Its data directory.")
      .Option("--wal-dir", source->wal_dir, "Its log, if that is not in <data-dir>/member/wal.")
      .Does([=](const Invocation& /*call*/) {
        std::error_code ignored;
        return Exporter(fs::absolute(*directory, ignored).lexically_normal()).Run(*source);
      });
}

}  // namespace bulkhead::ctl
