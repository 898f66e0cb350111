#include "tools/ctl/offline/source.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <fcntl.h>

#include <iostream>

#include "shared/base/status.h"
#include "shared/data_dir/layout.h"
#include "tools/ctl/offline/scratch_dir.h"
#include "tools/ctl/text/moments.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using disk::Path;

Path Absolute(const Path& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

absl::StatusOr<archive::Moment> FindTime(const archive::Catalog& catalog, const std::string& text) {
  const absl::StatusOr<ParsedTime> parsed = ParseTime(text, absl::Now(), absl::LocalTimeZone());
  RETURN_IF_ERROR(parsed.status());
  // What is printed must name the same moment, for the cluster's other members.
  const absl::Time time = absl::FromUnixMillis(absl::ToUnixMillis(parsed->time));
  std::cerr << "--to-time is " << archive::TimeText(time) << ", " << parsed->how << '\n';
  return catalog.AtTime(time);
}

}  // namespace

void SourceFlags::AddTo(Command& command, const std::string& wal_flag) {
  command.Option("--to-revision", revision, "From an archive: the last moment at this revision.")
      .RecordsPresence(has_revision)
      .Option("--to-time", time,
              "From an archive: this time, in RFC 3339 or such as \"10m ago\". Without a zone, "
              "this host's.")
      .NotEmpty()
      .Option(wal_flag, wal_dir, "From a stopped member: its log, if that is not in member/wal.")
      .Option("--committed-only", committed_only,
              "From a stopped member: leave out the last entries if the log does not say that they "
              "were committed. They may be acknowledged writes.");
}

bool SourceFlags::any() const {
  return has_revision || !time.empty() || !wal_dir.empty() || committed_only;
}

absl::StatusOr<offline::Arguments> SourceFlags::OfArchive(const Path& dir) const {
  if (has_revision && !time.empty())
    return absl::InvalidArgumentError("give --to-revision or --to-time, not both");
  const auto catalog = archive::Catalog::Read(Absolute(dir));
  RETURN_IF_ERROR(catalog.status());
  if (catalog->cluster_id == 0 && catalog->damage.empty()) {
    return absl::NotFoundError(
        disk::Show(dir) +
        " is neither an archive nor a Bulkhead member's directory; of etcd's, give member/snap/db");
  }
  if (!wal_dir.empty() || committed_only)
    return absl::InvalidArgumentError("an archive takes none of the flags for a stopped member");
  const absl::StatusOr<archive::Moment> moment = has_revision   ? catalog->AtRevision(revision)
                                                 : time.empty() ? catalog->Latest()
                                                                : FindTime(*catalog, time);
  RETURN_IF_ERROR(moment.status());
  std::cerr << "chose revision " << moment->revision << '\n';
  return ArgumentsOf(*catalog, *moment);
}

absl::StatusOr<offline::Arguments> SourceFlags::OfMember(const Path& path) const {
  if (has_revision || !time.empty())
    return absl::InvalidArgumentError("--to-revision and --to-time need an archive");
  const Path member = FindMemberDir(path);
  if (member.empty())
    return absl::NotFoundError(disk::Show(path) + " is not a Bulkhead data directory");
  const Path wal = wal_dir.empty() ? member / data_dir::kDefaultWalDir : Absolute(wal_dir);
  RETURN_IF_ERROR(CheckLabels(member, wal));
  offline::Arguments arguments = {{"source-member", member}, {"source-wal", wal}};
  if (committed_only) arguments.emplace("committed-only", "");
  return arguments;
}

Path FindMemberDir(const Path& given) {
  const Path path = Absolute(given);
  const Path above = path.parent_path().parent_path();
  const bool is_etcds_place = !disk::Exists(path) && path == above / data_dir::kEtcdSnapDir / "db";
  for (const Path& dir : {path / data_dir::kMemberDir, is_etcds_place ? above : path}) {
    if (disk::Exists(dir / data_dir::kLabelFile)) return dir;
  }
  return {};
}

absl::Status CheckLabels(const Path& member_dir, const Path& wal_dir) {
  const auto member = data_dir::Label::Read(member_dir);
  RETURN_IF_ERROR(member.status());
  const auto log = data_dir::Label::Read(wal_dir);
  RETURN_IF_ERROR(log.status());
  if (!member->has_value()) {
    return absl::NotFoundError(disk::Show(member_dir.parent_path()) +
                               " is not a Bulkhead data directory");
  }
  if (log->has_value() && (*log)->instance == (*member)->instance) return absl::OkStatus();
  return absl::FailedPreconditionError(
      disk::Show(wal_dir) + " is not this member's log: is --wal-dir right, and mounted?");
}

offline::Arguments ArgumentsOf(const archive::Catalog& catalog, const archive::Moment& moment) {
  return {{"archive", Absolute(catalog.dir)},
          {"base", absl::StrCat(moment.base)},
          {"index", absl::StrCat(moment.index)},
          {"revision", absl::StrCat(moment.revision)}};
}

absl::StatusOr<Fd> Export(const std::string& command, offline::Arguments arguments) {
  ScratchDir scratch;
  RETURN_IF_ERROR(scratch.Make());
  const Path output = scratch.path() / "output";
  arguments.emplace("output", output);
  RETURN_IF_ERROR(offline::Run("bulkhead-apply", command, scratch.path(), arguments,
                               ProgressMeter(std::chrono::seconds(2)).Listener()));
  Fd file(open(output.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return ErrnoError("cannot read " + disk::Show(output));
  return file;
}

}  // namespace bulkhead::ctl
