#include "supervisor/member/adoption.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <chrono>

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/base/time.h"
#include "shared/systemd/sockets.h"

namespace bulkhead::supervisor {
namespace {

using data_dir::kDefaultWalDir;
using data_dir::kEtcdSnapDir;
using data_dir::kLabelFile;
using data_dir::kLogStagingDir;
using data_dir::kMemberDir;
using data_dir::kOldSnapDir;
using data_dir::kOldWalDir;
using data_dir::kStagingDir;
using data_dir::kStoreDir;
using data_dir::Label;
using disk::Path;
using disk::Show;

constexpr Duration kLogPause = std::chrono::seconds(5);
// Extends systemd's timeout to two minutes from now, which is enough for the steps that report no
// progress.
constexpr const char* kStillWorking = "STATUS=Adopting etcd's data\nEXTEND_TIMEOUT_USEC=120000000";

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

bool IsDirectory(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

// etcd unlocks its database for a moment while it defragments, but always locks its newest log
// file.
bool IsLogLocked(const Path& wal_dir) {
  for (const Path& path : disk::List(wal_dir)) {
    if (path.extension() != ".wal") continue;
    const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct flock lock {};
    lock.l_type = F_RDLCK;
    if (fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) return true;
  }
  return false;
}

void AddPeerUrls(const Config& config, offline::Arguments& arguments) {
  for (const std::string& url : config.initial_advertise_peer_urls)
    arguments.emplace("peer-url", url);
}

absl::Status Unchanged(const absl::Status& status) {
  return {status.code(),
          absl::StrCat("cannot adopt etcd's files, which are unchanged: ", status.message())};
}

// Passes an offline command's progress on to systemd and to the log.
offline::Listener ProgressListener() {
  auto on_progress = [next_line =
                          Clock::now() + kLogPause](const offline::Progress& progress) mutable {
    systemd::Notify(kStillWorking);
    const TimePoint now = Clock::now();
    if (now < next_line) return;
    next_line = now + kLogPause;
    log::Info("still adopting", {{"stage", progress.stage},
                                 {"done-bytes", progress.done},
                                 {"total-bytes", progress.total}});
  };
  const auto on_warning = [](const std::string& warning) {
    log::Warn("a problem while adopting", {{"warning", warning}});
  };
  return {on_progress, on_warning};
}

}  // namespace

Adoption::Adoption(const Config& config)
    : config_(config),
      member_(Path(config.data_dir) / kMemberDir),
      wal_(config.wal_dir),
      commit_mark_(Path(config.data_dir) / data_dir::kChangeOverMark),
      staging_{member_ / kStagingDir, wal_ / kLogStagingDir} {}

bool Adoption::Committed() const {
  return disk::Exists(commit_mark_) && !IsDirectory(commit_mark_);
}

absl::Status Adoption::Inspect() {
  needed_ = true;
  if (Committed()) return CheckCommitted();
  if (disk::Exists(commit_mark_ / data_dir::kExportNoteFile)) {
    return Refuse(Show(commit_mark_),
                  " is from an export that did not finish; run `bulkheadctl migration export` "
                  "again, and start etcd");
  }
  const Path database = member_ / kEtcdSnapDir / "db";
  const Path log_file = disk::FindByExtension(wal_, ".wal");
  if (disk::Exists(database) && !log_file.empty()) return LockOutEtcd(log_file);
  if (!log_file.empty()) {
    return Refuse("etcd's files include the log ", Show(log_file), ", but not the database ",
                  Show(database), "; is --data-dir right, and mounted?");
  }
  // Once the directory has our label, an etcd log in the default place is a leftover from before
  // etcd was given a --wal-dir.
  const Path default_log = disk::Exists(member_ / kLabelFile)
                               ? Path()
                               : disk::FindByExtension(member_ / kDefaultWalDir, ".wal");
  for (const Path& path :
       {database, disk::FindByExtension(member_ / kEtcdSnapDir, ".snap"), default_log}) {
    if (!disk::Exists(path)) continue;
    return Refuse("etcd's files include ", Show(path), ", but its log is not in ", Show(wal_),
                  "; is --wal-dir right, and mounted? To use a database that has no log, see "
                  "`bulkheadctl snapshot restore --skip-hash-check`");
  }
  needed_ = false;
  return absl::OkStatus();
}

// A committed adoption must be finished in the two directories in which it began.
absl::Status Adoption::CheckCommitted() const {
  const auto instance = [](const Path& staged, const Path& installed) {
    const auto label = Label::Read(disk::Exists(staged / kLabelFile) ? staged : installed);
    return label.value_or(std::nullopt).value_or(Label()).instance;
  };
  const std::string ours = instance(staging_.member, member_);
  if (!ours.empty() && ours == instance(staging_.wal, wal_)) return absl::OkStatus();
  return Refuse(Show(commit_mark_), " marks an unfinished adoption, but its log is not in ",
                Show(wal_), "; is --wal-dir right, and mounted?");
}

absl::Status Adoption::LockOutEtcd(const Path& log_file) {
  for (const Path& path : {member_ / kLabelFile, member_ / kStoreDir, member_ / kOldSnapDir,
                           wal_ / kOldWalDir, disk::FindByExtension(wal_, ".seg"), commit_mark_}) {
    if (!disk::Exists(path)) continue;
    return Refuse("cannot adopt etcd's files, such as ", Show(log_file), ", while ", Show(path),
                  " is there too; move away whichever is out of date");
  }
  absl::Status status = disk::Lock(member_ / kEtcdSnapDir / "db", etcd_lock_);
  if (absl::IsFailedPrecondition(status) || IsLogLocked(wal_)) {
    return Refuse("etcd is still running on ", Show(config_.data_dir), "; stop it first");
  }
  return status;
}

absl::Status Adoption::CheckCluster() {
  if (!needed_ || Committed()) return absl::OkStatus();
  // An earlier attempt's files would count against the free space.
  RETURN_IF_ERROR(staging_.Clear());
  const TlsConfig& tls = config_.peer_tls;
  offline::Arguments arguments = {
      {"data-dir", config_.data_dir},
      {"wal-dir", wal_},
      {"election-timeout", std::to_string(config_.election_timeout / std::chrono::milliseconds(1))},
      {"max-learners", std::to_string(config_.max_learners)},
      {"peer-auto-tls", tls.auto_tls ? "true" : "false"},
      {"peer-cert-file", tls.cert_file},
      {"peer-key-file", tls.key_file},
      {"peer-client-cert-file", tls.client_cert_file},
      {"peer-client-key-file", tls.client_key_file},
      {"peer-trusted-ca-file", tls.trusted_ca_file}};
  AddPeerUrls(config_, arguments);
  offline::Listener listener = ProgressListener();
  listener.on_fact = [this](const std::string& name, int64_t value) {
    if (name == "peers-minor") peers_minor_ = value;
    if (name == "finished-peers") has_finished_peers_ = true;
  };
  const absl::Status status =
      offline::Run("bulkheadctl", "check-adoption", member_ / kEtcdSnapDir, arguments, listener);
  return status.ok() ? status : Unchanged(status);
}

offline::Arguments Adoption::Arguments() const {
  offline::Arguments arguments = {
      {"snap-dir", member_ / kEtcdSnapDir},
      {"wal-dir", wal_},
      {"lease-ttl-min", std::to_string(config_.LeaseTtlMin().count())},
      {"max-learners", std::to_string(config_.max_learners)},
      {"catchup-entries", std::to_string(config_.snapshot_catchup_entries)}};
  AddPeerUrls(config_, arguments);
  if (config_.v2_deprecation == "write-only-drop-data" || config_.v2_deprecation == "gone")
    arguments.emplace("drop-v2-keys", "");
  arguments.emplace("peers-minor", std::to_string(peers_minor_));
  if (has_finished_peers_) arguments.emplace("finished-peers", "");
  return arguments;
}

absl::Status Adoption::Run() {
  log::Info("adopting etcd's data directory",
            {{"data-dir", config_.data_dir}, {"wal-dir", config_.wal_dir}});
  if (!Committed()) {
    RETURN_IF_ERROR(staging_.Clear());
    if (const absl::Status status =
            staging_.Build({.name = config_.name}, "adopt", Arguments(), ProgressListener());
        !status.ok()) {
      staging_.Clear().IgnoreError();
      return Unchanged(status);
    }
    RETURN_IF_ERROR(disk::WriteFile(
        commit_mark_, "Bulkhead is adopting this directory. Start it again to finish.\n"));
  }
  RETURN_IF_ERROR(Finish());
  etcd_lock_.Reset();
  log::Info("adopted etcd's data directory, and set its files aside");
  return absl::OkStatus();
}

absl::Status Adoption::Finish() const {
  const auto move_if_there = [](const Path& from, const Path& to) {
    return disk::Exists(from) ? disk::Move(from, to) : absl::OkStatus();
  };
  // An earlier attempt may have died between a change and its sync.
  for (const Path& dir : {commit_mark_.parent_path(), member_, wal_}) {
    RETURN_IF_ERROR(disk::SyncDir(dir));
  }
  if (IsDirectory(member_ / kEtcdSnapDir)) {
    RETURN_IF_ERROR(disk::Move(member_ / kEtcdSnapDir, member_ / kOldSnapDir));
  }
  RETURN_IF_ERROR(data_dir::KeepEtcdOut(member_));
  RETURN_IF_ERROR(disk::MakeDir(wal_ / kOldWalDir));
  for (const Path& path : disk::List(wal_)) {
    const Path extension = path.extension();
    if (extension != ".wal" && extension != ".tmp" && extension != ".broken") continue;
    RETURN_IF_ERROR(disk::Move(path, wal_ / kOldWalDir / path.filename()));
  }
  RETURN_IF_ERROR(staging_.InstallLog(wal_));
  RETURN_IF_ERROR(move_if_there(staging_.member / kStoreDir, member_ / kStoreDir));
  RETURN_IF_ERROR(move_if_there(staging_.member / kLabelFile, member_ / kLabelFile));
  RETURN_IF_ERROR(disk::RemoveTree(staging_.member));
  return disk::RemoveTree(commit_mark_);
}

}  // namespace bulkhead::supervisor
