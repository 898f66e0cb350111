#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <iostream>

#include "shared/base/status.h"
#include "shared/base/url.h"
#include "shared/base/utf8.h"
#include "shared/data_dir/layout.h"
#include "tools/ctl/offline/restore.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/offline/source.h"
#include "tools/ctl/snapshot/snapshot.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

struct Flags {
  RestoreOptions options;
  SourceFlags source;
  std::string name = "default";
  std::string data_dir;
  std::string wal_dir;
  std::string initial_cluster = "default=http://localhost:2380";
  std::string initial_cluster_token = "etcd-cluster";
  std::string peer_urls = "http://localhost:2380";
  bool bump_given = false;
  bool mark_compacted = true;
  bool mark_compacted_given = false;
  uint64_t memory_map_bytes = 0;
};

// Keeps `urls` sorted and canonical, as the member will have them.
absl::Status AddUrl(const char* flag, absl::string_view text, std::vector<std::string>& urls) {
  const absl::StatusOr<Url> url = Url::Parse(ToStd(absl::StripAsciiWhitespace(text)));
  if (!url.ok())
    return absl::InvalidArgumentError(absl::StrCat(flag, ": ", url.status().message()));
  urls.insert(std::upper_bound(urls.begin(), urls.end(), url->text), url->text);
  return absl::OkStatus();
}

absl::Status ReadInitialCluster(const std::string& text, Config& config) {
  std::vector<std::string> all;
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::pair<absl::string_view, absl::string_view> pair =
        absl::StrSplit(item, absl::MaxSplits('=', 1));
    const std::string name(absl::StripAsciiWhitespace(pair.first));
    if (name.empty() || pair.second.empty() || !IsUtf8(ToStd(item))) {
      return absl::InvalidArgumentError("--initial-cluster must be name=URL,name=URL, in UTF-8");
    }
    RETURN_IF_ERROR(AddUrl("--initial-cluster", pair.second, config.initial_cluster[name]));
    RETURN_IF_ERROR(AddUrl("--initial-cluster", pair.second, all));
  }
  const auto twice = std::adjacent_find(all.begin(), all.end());
  if (twice == all.end()) return absl::OkStatus();
  return absl::InvalidArgumentError("--initial-cluster has a duplicate URL: " + *twice);
}

std::string Absolute(const disk::Path& path) {
  std::error_code ignored;
  const disk::Path result = std::filesystem::absolute(path, ignored).lexically_normal();
  return result.has_filename() ? result : result.parent_path();
}

// --bump-revision and --mark-compacted each imply the other.
absl::StatusOr<RestoreOptions> OptionsOf(const Flags& flags) {
  RestoreOptions options = flags.options;
  if (!flags.bump_given) {
    options.bump_by_clock = flags.mark_compacted;
    // A larger bump could pass the revision that the clock gives, and then two restores could end
    // up with the same revision.
    options.bump_revision = flags.mark_compacted ? 1 : 0;
  }
  if (flags.mark_compacted_given && flags.mark_compacted != (options.bump_revision > 0)) {
    return absl::InvalidArgumentError(
        "--mark-compacted must be true for a --bump-revision above 0, and false for 0");
  }
  std::error_code ignored;
  absl::StatusOr<offline::Arguments> source = offline::Arguments();
  if (!FindMemberDir(options.file).empty()) {
    source = flags.source.OfMember(options.file);
  } else if (std::filesystem::is_directory(options.file, ignored)) {
    source = flags.source.OfArchive(options.file);
  } else if (flags.source.any()) {
    return absl::InvalidArgumentError(disk::Show(options.file) +
                                      " is neither an archive nor a member's directory");
  }
  RETURN_IF_ERROR(source.status());
  options.source = *std::move(source);
  return options;
}

absl::Status Restore(const Flags& flags) {
  const absl::StatusOr<RestoreOptions> options = OptionsOf(flags);
  RETURN_IF_ERROR(options.status());
  Config config;
  config.name = flags.name;
  config.initial_cluster_token = flags.initial_cluster_token;
  config.data_dir = Absolute(flags.data_dir.empty() ? flags.name + ".etcd" : flags.data_dir);
  const disk::Path member_dir = disk::Path(config.data_dir) / data_dir::kMemberDir;
  config.wal_dir = Absolute(flags.wal_dir.empty() ? member_dir / data_dir::kDefaultWalDir
                                                  : disk::Path(flags.wal_dir));
  RETURN_IF_ERROR(ReadInitialCluster(flags.initial_cluster, config));
  for (const absl::string_view url : absl::StrSplit(flags.peer_urls, ',')) {
    RETURN_IF_ERROR(
        AddUrl("--initial-advertise-peer-urls", url, config.initial_advertise_peer_urls));
  }
  if (flags.memory_map_bytes != 0) std::cerr << "Warning: --initial-memory-map-size does nothing\n";

  const DeferredStop deferred_stop;
  const absl::Status status = RestoreMember(config, *options, ProgressMeter().Listener());
  if (status.ok()) std::cerr << "restored the snapshot into " << config.data_dir << '\n';
  return status;
}

}  // namespace

void AddSnapshotRestore(Command snapshot) {
  const auto flags = std::make_shared<Flags>();
  Command command =
      snapshot.Add("restore", "Make the data directory of one member of a new cluster.");
  command
      .Required("file", flags->options.file,
                "A snapshot from Bulkhead or from etcd 3.4 to 3.7, an archive, or a stopped "
                "member's data directory or a copy of its member/.")
      .Option("--name", flags->name, "This member's name.")
      .Option("--data-dir", flags->data_dir, "Absent or empty. By default, <name>.etcd.")
      .Option("--wal-dir", flags->wal_dir, "Absent or empty. By default, <data-dir>/member/wal.")
      .Option("--initial-cluster", flags->initial_cluster, "The new members, as name=URL,name=URL.")
      .Option("--initial-cluster-token", flags->initial_cluster_token,
              "Makes the new cluster's ids differ from the old one's.")
      .Option("--initial-advertise-peer-urls", flags->peer_urls, "This member's peer URLs.")
      .Option("--skip-hash-check", flags->options.skip_hash_check,
              "Accept a file with no SHA-256, such as etcd's member/snap/db, or a wrong one.")
      .Option("--bump-revision", flags->options.bump_revision,
              "Raise the revision by this much, so that clients never see it go back. 0 keeps the "
              "revision and the history. Without this flag, it rises to one that the clock gives.")
      .RecordsPresence(flags->bump_given)
      .Option("--mark-compacted", flags->mark_compacted,
              "Compact at the raised revision, so that watchers list again.")
      .RecordsPresence(flags->mark_compacted_given)
      .Option("--initial-memory-map-size", flags->memory_map_bytes, "Does nothing.");
  flags->source.AddTo(command, "--source-wal-dir");
  command.Does([flags](const Globals& /*globals*/) { return Restore(*flags); });
}

}  // namespace bulkhead::ctl
