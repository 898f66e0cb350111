#include "supervisor/data_dir.h"

#include <absl/strings/str_cat.h>
#include <sys/stat.h>

#include <filesystem>

#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "supervisor/adopt.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;
using data_dir::kLabelFile;
using data_dir::Label;
using disk::Lock;
using disk::MakeDir;
using disk::Path;
using disk::Show;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

}  // namespace

absl::Status DataDir::Inspect() {
  RETURN_IF_ERROR(LockExisting());
  const Path restoring = Path(config_.data_dir) / data_dir::kRestoringDir;
  if (disk::Exists(restoring)) {
    return Refuse(Show(restoring), " is from a restore that did not finish; restore again");
  }
  RETURN_IF_ERROR(adoption_.Inspect());
  is_new_ = !adoption_.needed() && disk::FindByExtension(config_.wal_dir, ".seg").empty();
  if (adoption_.needed()) return absl::OkStatus();
  return CheckLabels();
}

absl::Status DataDir::LockExisting() {
  RETURN_IF_ERROR(Lock(config_.data_dir, data_lock_));
  std::error_code ignored;
  if (fs::equivalent(config_.data_dir, config_.wal_dir, ignored)) return absl::OkStatus();
  return Lock(config_.wal_dir, wal_lock_);
}

absl::Status DataDir::CheckLabels() {
  const auto data = Label::Read(member_dir());
  RETURN_IF_ERROR(data.status());
  const auto wal = Label::Read(config_.wal_dir);
  RETURN_IF_ERROR(wal.status());
  label_ = *data;
  const std::string data_dir = Show(config_.data_dir);
  const std::string wal_dir = Show(config_.wal_dir);
  if (!label_) {
    if (is_new_) return absl::OkStatus();
    return Refuse("the log in ", wal_dir, " belongs to another member, or its data directory ",
                  data_dir, " is not mounted");
  }
  if (label_->name != config_.name && !config_.force_new_cluster) {
    return Refuse("data directory ", data_dir, " belongs to another member, ", Quote(label_->name),
                  ", not to --name ", Quote(config_.name), ", according to ",
                  Show(Path(member_dir()) / kLabelFile));
  }
  if (!wal->has_value()) {
    return Refuse("data directory ", data_dir, " is in use but its log is not in ", wal_dir,
                  "; is --wal-dir right, and mounted?");
  }
  if ((*wal)->instance != label_->instance) {
    return Refuse("--wal-dir ", wal_dir, " belongs to another member, ", Quote((*wal)->name),
                  ", or one of ", Show(Path(config_.wal_dir) / kLabelFile), " and ",
                  Show(Path(member_dir()) / kLabelFile), " is damaged");
  }
  return absl::OkStatus();
}

absl::Status DataDir::Prepare() {
  if (adoption_.needed()) RETURN_IF_ERROR(Adopt(config_, adoption_));
  RETURN_IF_ERROR(MakeDir(config_.data_dir));
  RETURN_IF_ERROR(MakeDir(config_.wal_dir));
  RETURN_IF_ERROR(Inspect());  // Again, now that there is something to lock.
  if (adoption_.needed()) return Refuse("etcd has just started on ", Show(config_.data_dir));
  RETURN_IF_ERROR(MakeDir(config_.store_dir));
  RETURN_IF_ERROR(data_dir::KeepEtcdOut(member_dir()));
  if (!label_ || label_->name != config_.name) {
    label_ = Label{config_.name, label_ ? label_->instance : log::Hex(RandomId())};
    // The log's first: a labelled data directory insists on it.
    RETURN_IF_ERROR(label_->Write(config_.wal_dir));
    RETURN_IF_ERROR(label_->Write(member_dir()));
  }
  const std::string runtime = config_.data_dir + "/run";
  RETURN_IF_ERROR(MakeDir(runtime));
  runtime_dir_ = disk::OpenDir(runtime);
  if (!runtime_dir_.valid() || fchmod(runtime_dir_.get(), 0700) != 0)
    return ErrnoError("cannot use " + Show(runtime));
  return absl::OkStatus();
}

std::vector<int> DataDir::locks() const {
  std::vector<int> fds = {data_lock_.get()};
  if (wal_lock_.valid()) fds.push_back(wal_lock_.get());
  return fds;
}

}  // namespace bulkhead::supervisor
