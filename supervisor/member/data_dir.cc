#include "supervisor/member/data_dir.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "shared/base/log.h"
#include "shared/base/quote.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/disk/lock_files.h"
#include "shared/disk/paths.h"
#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flag_values.h"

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

// A member that joins need not advertise its peer URLs: --initial-cluster has them.
const std::vector<std::string>& OwnPeerUrls(const Config& config) {
  const auto listed = config.initial_cluster.find(config.name);
  return config.join_existing && listed != config.initial_cluster.end()
             ? listed->second
             : config.initial_advertise_peer_urls;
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
  RETURN_IF_ERROR(Lock(Path(config_.data_dir) / disk::kMemberLockFile, member_file_lock_));
  RETURN_IF_ERROR(Lock(Path(config_.wal_dir) / disk::kLogLockFile, log_file_lock_));
  std::error_code ignored;
  if (fs::equivalent(config_.data_dir, config_.wal_dir, ignored)) return absl::OkStatus();
  return Lock(config_.wal_dir, wal_lock_);
}

absl::Status DataDir::LockFiles() {
  RETURN_IF_ERROR(
      disk::CreateAndLock(Path(config_.data_dir) / disk::kMemberLockFile, member_file_lock_));
  return disk::CreateAndLock(Path(config_.wal_dir) / disk::kLogLockFile, log_file_lock_);
}

// A directory labelled with another name is often another member's, and two members with one id
// break Raft's safety.
absl::Status DataDir::CheckName() const {
  const std::vector<std::string>& known = label_->peer_urls;
  if (label_->name == config_.name || label_->takes_any_name || config_.force_new_cluster ||
      std::ranges::find_first_of(known, OwnPeerUrls(config_)) != known.end()) {
    return absl::OkStatus();
  }
  return Refuse(
      "data directory ", Show(config_.data_dir), " belongs to another member, ",
      Quote(label_->name), ", not to --name ", Quote(config_.name), ", according to ",
      Show(Path(member_dir()) / kLabelFile), ". To rename that member, ",
      known.empty()
          ? "first start it once under its old name, with its own --initial-advertise-peer-urls"
          : "keep its peer URLs: ",
      absl::StrJoin(known, ","));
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
  RETURN_IF_ERROR(CheckName());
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
  if (adoption_.needed()) RETURN_IF_ERROR(adoption_.Run());
  RETURN_IF_ERROR(MakeDir(config_.data_dir));
  RETURN_IF_ERROR(MakeDir(config_.wal_dir));
  RETURN_IF_ERROR(Inspect());  // Again, now that there is something to lock.
  if (adoption_.needed()) return Refuse("etcd has just started on ", Show(config_.data_dir));
  RETURN_IF_ERROR(MakeDir(config_.store_dir));
  RETURN_IF_ERROR(LockFiles());
  // An export that was killed before its commit has left a copy of the store.
  RETURN_IF_ERROR(disk::RemoveTree(Path(member_dir()) / data_dir::kExportStagingDir));
  RETURN_IF_ERROR(data_dir::KeepEtcdOut(member_dir()));
  RETURN_IF_ERROR(WriteLabels());
  return OpenRuntimeDir();
}

absl::Status DataDir::WriteLabels() {
  Label label{config_.name, label_ ? label_->instance : log::Hex(RandomId()), OwnPeerUrls(config_)};
  // A restart may leave the flag out. Its default is the same for every member, so it must not
  // replace the URLs that identify this member.
  if (label_ &&
      FormatValue(label.peer_urls) == FindFlag("initial-advertise-peer-urls")->default_value) {
    label.peer_urls = label_->peer_urls;
  }
  const bool is_needed = !label_ || label_->name != label.name || label_->takes_any_name;
  if (!is_needed && label_->peer_urls == label.peer_urls) return absl::OkStatus();
  // Label the log first, because a labelled data directory is refused if its log has no label.
  absl::Status status = label.Write(config_.wal_dir);
  if (status.ok()) status = label.Write(member_dir());
  if (status.ok()) label_ = label;
  // If only the URLs changed, a failure such as a full disk need not stop the start.
  return is_needed ? status : absl::OkStatus();
}

absl::Status DataDir::OpenRuntimeDir() {
  data_dir::RemoveOldRuntimeDir(config_.data_dir);
  const Path runtime = Path(member_dir()) / data_dir::kRuntimeDir;
  const auto open = [&] {
    RETURN_IF_ERROR(MakeDir(runtime));
    runtime_dir_ = disk::OpenDir(runtime);
    return runtime_dir_.valid() && fchmod(runtime_dir_.get(), 0700) == 0
               ? absl::OkStatus()
               : ErrnoError("cannot use " + Show(runtime));
  };
  if (open().ok()) return absl::OkStatus();
  // Only the directory's owner can chmod it, and the member may have run as another user before.
  RETURN_IF_ERROR(disk::RemoveTree(runtime));
  return open();
}

void DataDir::RemoveSockets() const {
  // Through the descriptor, since the path may lead to another member's directory by now.
  data_dir::RemoveSockets(absl::StrCat("/proc/self/fd/", runtime_dir_.get()));
  data_dir::RemoveOldRuntimeDir(absl::StrCat("/proc/self/fd/", data_lock_.get()));
}

std::vector<int> DataDir::locks() const {
  std::vector<int> fds;
  for (const Fd* lock : {&data_lock_, &wal_lock_, &member_file_lock_, &log_file_lock_}) {
    if (lock->valid()) fds.push_back(lock->get());
  }
  return fds;
}

void DataDir::Save(ReexecFiles& reexec) const {
  reexec.state.data_lock = reexec.Keep(data_lock_.get());
  reexec.state.wal_lock = reexec.Keep(wal_lock_.get());
  reexec.state.member_file_lock = reexec.Keep(member_file_lock_.get());
  reexec.state.log_file_lock = reexec.Keep(log_file_lock_.get());
  reexec.state.runtime_dir = reexec.Keep(runtime_dir_.get());
}

void DataDir::Restore(const ReexecState& state) {
  data_lock_ = Inherit(state.data_lock);
  wal_lock_ = Inherit(state.wal_lock);
  member_file_lock_ = Inherit(state.member_file_lock);
  log_file_lock_ = Inherit(state.log_file_lock);
  // Release 0.1.0 locks only the directories. A member that is serving goes on in any case.
  LockFiles().IgnoreError();
  runtime_dir_ = Inherit(state.runtime_dir);
  is_new_ = false;
}

}  // namespace bulkhead::supervisor
