#include "shared/data_dir/staging.h"

#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/base/status.h"

namespace bulkhead::data_dir {

absl::Status Staging::Clear() const {
  for (const Path& dir : {wal, member}) {
    Fd lock;
    RETURN_IF_ERROR(disk::Lock(dir, lock));
    RETURN_IF_ERROR(disk::RemoveTree(dir));
  }
  return absl::OkStatus();
}

absl::Status Staging::Build(Label label, const std::string& command, offline::Arguments arguments,
                            const offline::Listener& listener) const {
  label.instance = log::Hex(RandomId());
  RETURN_IF_ERROR(disk::MakeDir(member / kStoreDir));
  RETURN_IF_ERROR(label.Write(member));
  RETURN_IF_ERROR(disk::MakeDir(wal));
  RETURN_IF_ERROR(label.Write(wal));
  const Path records = member / "log-records";
  arguments.emplace("store", member / kStoreDir);
  arguments.emplace("records", records);
  RETURN_IF_ERROR(offline::Run("bulkhead-apply", command, member, arguments, listener));
  RETURN_IF_ERROR(offline::Run("bulkhead-wal", "import", wal, {{"records", records}}, listener));
  return disk::RemoveTree(records);
}

absl::Status Staging::InstallLog(const Path& wal_dir) const {
  if (disk::Exists(wal / kLabelFile)) {
    RETURN_IF_ERROR(disk::Move(wal / kLabelFile, wal_dir / kLabelFile));
  }
  for (const Path& path : disk::List(wal)) {
    if (path.extension() == ".seg") RETURN_IF_ERROR(disk::Move(path, wal_dir / path.filename()));
  }
  // Not RemoveTree, which would take with it any segment that the listing missed.
  for (const Path& path : disk::List(wal)) {
    if (path.extension() == ".tmp") RETURN_IF_ERROR(disk::RemoveTree(path));
  }
  std::error_code error;
  std::filesystem::remove(wal, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot remove " + disk::Show(wal));
  return disk::SyncDir(wal_dir);
}

}  // namespace bulkhead::data_dir
