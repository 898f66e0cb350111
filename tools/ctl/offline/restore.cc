#include "tools/ctl/offline/restore.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "shared/api/ids.h"
#include "shared/base/status.h"
#include "shared/config/initial_cluster.h"
#include "shared/data_dir/staging.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::ctl {
namespace {

using data_dir::Label;
using disk::Path;

bool IsWithin(const Path& path, const Path& dir) {
  return std::mismatch(dir.begin(), dir.end(), path.begin(), path.end()).first == dir.end();
}

offline::Arguments ArgumentsFor(const Config& config, const RestoreOptions& options) {
  offline::Arguments arguments = options.source;
  if (arguments.empty()) arguments.emplace("file", options.file);
  arguments.emplace("bump-revision", std::to_string(options.bump_revision));
  if (options.skip_hash_check) arguments.emplace("skip-hash-check", "");
  if (options.bump_by_clock) arguments.emplace("bump-by-clock", "");
  std::vector<uint64_t> ids;
  for (const auto& [name, urls] : config.initial_cluster) {
    const uint64_t id = ids.emplace_back(MemberId(urls, config.initial_cluster_token));
    const etcd_files::Member member{.id = id, .peer_urls = urls, .name = name};
    arguments.emplace("member", member.ToJson());
    if (name == config.name) arguments.emplace("member-id", std::to_string(id));
  }
  arguments.emplace("cluster-id", std::to_string(ClusterId(ids)));
  return arguments;
}

class Restoration {
 public:
  explicit Restoration(const Config& config)
      : data_(config.data_dir),
        member_(data_ / data_dir::kMemberDir),
        log_is_apart_(!IsWithin(config.wal_dir, member_)),
        wal_(log_is_apart_ ? Path(config.wal_dir)
                           : data_ / data_dir::kRestoringDir /
                                 Path(config.wal_dir).lexically_relative(member_)),
        staging_{data_ / data_dir::kRestoringDir, wal_ / data_dir::kLogStagingDir} {}

  // Takes the data directory, and removes what an earlier attempt left.
  absl::Status Begin() {
    RETURN_IF_ERROR(Create(data_));
    RETURN_IF_ERROR(disk::Lock(data_, lock_));
    if (!disk::Exists(member_)) data_dir::RemoveOldRuntimeDir(data_);
    RETURN_IF_ERROR(CheckEmpty("data-dir ", data_));
    RETURN_IF_ERROR(RemoveOwnFiles());
    if (!log_is_apart_) return absl::OkStatus();
    RETURN_IF_ERROR(Create(wal_));
    return CheckEmpty("wal-dir ", wal_);
  }

  absl::Status Build(const Config& config, const RestoreOptions& options,
                     const offline::Listener& listener) {
    const Label label{.name = config.name,
                      .peer_urls = config.initial_cluster.at(config.name),
                      .takes_any_name = config.initial_cluster.size() == 1};
    RETURN_IF_ERROR(staging_.Build(label, "restore", ArgumentsFor(config, options), listener));
    RETURN_IF_ERROR(staging_.InstallLog(wal_));
    RETURN_IF_ERROR(data_dir::KeepEtcdOut(staging_.member));
    return disk::Move(staging_.member, member_);
  }

  // A log counts as ours only if its label is that of the unfinished member directory.
  absl::Status RemoveOwnFiles() const {
    if (!disk::Exists(staging_.member)) return absl::OkStatus();
    const auto ours = Label::Read(staging_.member).value_or(std::nullopt);
    const auto logs = Label::Read(wal_).value_or(std::nullopt);
    if (ours && logs && ours->instance == logs->instance) {
      for (const Path& path : disk::List(wal_)) {
        if (path.extension() == ".seg") RETURN_IF_ERROR(disk::RemoveTree(path));
      }
      RETURN_IF_ERROR(disk::RemoveTree(wal_ / data_dir::kLabelFile));
    }
    return staging_.Clear();
  }

  void RemoveCreatedDirectories() {
    std::sort(created_.rbegin(), created_.rend());
    for (const Path& dir : created_) rmdir(dir.c_str());
  }

 private:
  absl::Status Create(const Path& dir) {
    for (Path path = dir; !disk::Exists(path); path = path.parent_path()) created_.push_back(path);
    return disk::MakeDir(dir);
  }

  // A fresh file system counts as empty, and so does a directory that only leads to the log's
  // directory.
  absl::Status CheckEmpty(const char* flag, const Path& dir) const {
    for (const Path& path : disk::List(dir)) {
      if (path.filename() == "lost+found" || path == staging_.member || IsWithin(wal_, path)) {
        continue;
      }
      return absl::FailedPreconditionError(flag + disk::Show(dir) + " not empty: it holds " +
                                           disk::Show(path.filename()));
    }
    return absl::OkStatus();
  }

  const Path data_;
  const Path member_;
  const bool log_is_apart_;
  const Path wal_;  // Where the log is until the member directory is renamed.
  const data_dir::Staging staging_;
  Fd lock_;
  std::vector<Path> created_;
};

}  // namespace

absl::Status RestoreMember(const Config& config, const RestoreOptions& options,
                           const offline::Listener& listener) {
  RETURN_IF_ERROR(CheckInitialCluster(config));
  if (IsWithin(Path(config.data_dir) / data_dir::kMemberDir, config.wal_dir)) {
    return absl::InvalidArgumentError("--wal-dir must be a directory of its own");
  }
  Restoration restoration(config);
  absl::Status status = restoration.Begin();
  if (status.ok()) {
    status = restoration.Build(config, options, listener);
    if (!status.ok()) restoration.RemoveOwnFiles().IgnoreError();
  }
  if (!status.ok()) restoration.RemoveCreatedDirectories();
  return status;
}

}  // namespace bulkhead::ctl
