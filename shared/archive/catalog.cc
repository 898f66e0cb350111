#include "shared/archive/catalog.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::archive {
namespace {

bool Follows(const File& earlier, const File& later) {
  const archivepb::Summary& end = earlier.summary;
  const archivepb::Header& start = later.header;
  return start.after() == end.last() && start.after_term() == end.last_term() &&
         start.anchor().crc() == end.anchor().crc() &&
         TimeOf(start.mark()) == TimeOf(end.last_mark());
}

// Pruning takes the oldest files, and a writer passes over a number only if that file is damaged.
void NoteMissing(const std::vector<File>& logs, Catalog& catalog) {
  for (size_t i = 1; i < logs.size(); ++i) {
    const FileName next{.number = logs[i - 1].name.number + 1};
    if (next.number != logs[i].name.number && !Follows(logs[i - 1], logs[i]) &&
        !disk::Exists(catalog.dir / next.Text()) && disk::Exists(logs[i - 1].path())) {
      catalog.damage.push_back(
          absl::DataLossError(disk::Show(catalog.dir / next.Text()) + " is missing"));
    }
  }
}

bool IsTiny(const disk::Path& path) {
  constexpr uintmax_t kHeaderBytesMax = 256;
  std::error_code ignored;
  return std::filesystem::file_size(path, ignored) <= kHeaderBytesMax;
}

bool Reaches(const Run& run, uint64_t index) {
  return !run.logs.empty() && run.logs.front().header.after() <= index &&
         index <= run.logs.back().summary.last();
}

uint64_t StartOf(const Run& run) {
  return run.logs.empty() ? IndexOf(run.first()) : run.logs.front().header.after();
}

// `bases` and `logs` are in order.
std::vector<Run> MakeRuns(std::vector<File> bases, std::vector<File> logs) {
  std::vector<Run> runs;
  for (File& log : logs) {
    if (runs.empty() || !Follows(runs.back().logs.back(), log)) runs.emplace_back();
    runs.back().logs.push_back(std::move(log));
  }
  std::vector<Run> alone;
  for (File& base : bases) {
    bool is_reached = false;
    for (Run& run : runs) {
      if (!Reaches(run, base.name.number)) continue;
      run.bases.push_back(base);
      is_reached = true;
    }
    if (!is_reached) alone.push_back({.bases = {std::move(base)}});
  }
  runs.insert(runs.end(), alone.begin(), alone.end());
  std::ranges::stable_sort(runs, {}, StartOf);
  return runs;
}

absl::Status Lacks(const Catalog& catalog, const std::string& what, const std::string& detail) {
  std::string text = absl::StrCat("the archive in ", disk::Show(catalog.dir), " lacks ", what, ": ",
                                  detail.empty() ? "it has nothing to restore" : detail);
  if (!catalog.damage.empty()) absl::StrAppend(&text, "; ", catalog.damage.front().message());
  return absl::NotFoundError(text);
}

template <typename Describe>
std::string ListRuns(const Catalog& catalog, const char* lead, Describe describe) {
  std::vector<std::string> parts;
  for (const Run& run : catalog.runs) {
    if (std::string part = run.bases.empty() ? "" : describe(run); !part.empty())
      parts.push_back(std::move(part));
  }
  return parts.empty() ? "" : lead + absl::StrJoin(parts, ", and ");
}

// The last mark at or before `time`, which lies among the run's marks.
absl::StatusOr<Mark> FindMark(const Run& run, absl::Time time) {
  const auto log = std::ranges::find_if(run.logs, [&](const File& each) {
    return TimeOf(each.summary.last_mark()) > time || &each == &run.logs.back();
  });
  Mark found = log->summary.first_mark();
  RETURN_IF_ERROR(log->ForEach([&](const archivepb::Record& record, uint64_t /*offset*/) {
    if (record.has_mark() && TimeOf(record.mark()) <= time) found = record.mark();
    return absl::OkStatus();
  }));
  return found;
}

const archivepb::Summary::Unseen* FindUnseen(const Run& run, absl::Time time) {
  for (const File& log : run.logs) {
    for (const archivepb::Summary::Unseen& unseen : log.summary.unseen()) {
      if (TimeOf(unseen.before()) < time && time < TimeOf(unseen.after())) return &unseen;
    }
  }
  return nullptr;
}

}  // namespace

std::string TimeText(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", time, absl::UTCTimeZone());
}

const Mark& Run::last() const {
  const Mark& base = bases.back().header.mark();
  if (logs.empty() || IndexOf(logs.back().summary.last_mark()) < IndexOf(base)) return base;
  return logs.back().summary.last_mark();
}

bool Run::has_times() const {
  return !logs.empty() && logs.back().summary.has_last_mark() &&
         first_time() <= TimeOf(logs.back().summary.last_mark());
}

absl::Time Run::first_time() const {
  const auto marked =
      std::ranges::find_if(logs, [](const File& log) { return log.summary.has_first_mark(); });
  if (marked == logs.end()) return TimeOf(first());
  return std::max(TimeOf(first()), TimeOf(marked->summary.first_mark()));
}

absl::StatusOr<Catalog> Catalog::Read(const disk::Path& dir,
                                      const std::map<disk::Path, absl::Status>& damaged) {
  if (!disk::OpenDir(dir).valid()) return ErrnoError("cannot read " + disk::Show(dir));
  Catalog catalog{.dir = dir};
  std::vector<File> bases;
  std::vector<File> logs;
  for (const disk::Path& path : disk::List(dir)) {
    const std::optional<FileName> name = FileName::Parse(path.filename());
    if (!name || (name->is_open && name->is_base)) continue;
    // A copy of the directory may have both the open file and the closed one, which sorts first.
    if (!name->is_base && !logs.empty() && logs.back().name.number == name->number) continue;
    if (const auto known = damaged.find(path); known != damaged.end()) {
      catalog.damage.push_back(known->second);
      continue;
    }
    absl::StatusOr<File> file = File::Read(dir, *name);
    if (!file.ok() && !disk::Exists(path)) continue;  // It has just been pruned.
    // Its writer has yet to finish the header.
    if (name->is_open && absl::IsDataLoss(file.status()) && IsTiny(path)) continue;
    if (!file.ok() && !absl::IsDataLoss(file.status())) return file.status();
    if (const absl::Status& damage = file.ok() ? file->damage : file.status(); !damage.ok())
      catalog.damage.push_back(damage);
    if (!file.ok()) continue;
    if (catalog.cluster_id == 0) catalog.cluster_id = file->header.cluster_id();
    if (file->header.cluster_id() != catalog.cluster_id) {
      return absl::FailedPreconditionError(
          absl::StrCat(disk::Show(path), " is of cluster ", log::Hex(file->header.cluster_id()),
                       ", but the files before it are of cluster ", log::Hex(catalog.cluster_id)));
    }
    (name->is_base ? bases : logs).push_back(*std::move(file));
  }
  NoteMissing(logs, catalog);
  catalog.runs = MakeRuns(std::move(bases), std::move(logs));
  return catalog;
}

absl::StatusOr<Moment> Catalog::Latest() const {
  // A damaged file may have held a later one.
  if (!damage.empty()) return Lacks(*this, "a moment that is surely its last", "name a moment");
  const auto run = std::ranges::find_if(runs.rbegin(), runs.rend(),
                                        [](const Run& each) { return !each.bases.empty(); });
  if (run == runs.rend()) return Lacks(*this, "a base", "");
  if (run != runs.rbegin()) {
    return Lacks(*this, "a base for its last log files",
                 absl::StrCat("name a moment, up to revision ", RevisionOf(run->last())));
  }
  return AtRevision(RevisionOf(run->last()));
}

absl::StatusOr<Moment> Catalog::AtRevision(int64_t revision) const {
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    if (run->bases.empty() || revision > RevisionOf(run->last())) continue;
    for (auto base = run->bases.rbegin(); base != run->bases.rend(); ++base) {
      if (RevisionOf(base->header.mark()) <= revision)
        return Moment{base->name.number, IndexOf(run->last()), revision};
    }
  }
  return Lacks(*this, absl::StrCat("revision ", revision),
               ListRuns(*this, "it has revisions ", [](const Run& run) {
                 return absl::StrCat(RevisionOf(run.first()), " to ", RevisionOf(run.last()));
               }));
}

absl::StatusOr<Moment> Catalog::AtTime(absl::Time time) const {
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    if (run->bases.empty() || !run->has_times() || time < run->first_time() ||
        time > TimeOf(run->logs.back().summary.last_mark())) {
      continue;
    }
    if (const auto* unseen = FindUnseen(*run, time)) {
      return Lacks(
          *this, TimeText(time),
          absl::StrCat("the archiver saw revision ", RevisionOf(unseen->before()), " at ",
                       TimeText(TimeOf(unseen->before())), ", and then nothing until ",
                       RevisionOf(unseen->after()), " at ", TimeText(TimeOf(unseen->after())),
                       ". It has the revisions between, but not their times"));
    }
    absl::StatusOr<Mark> mark = FindMark(*run, time);
    RETURN_IF_ERROR(mark.status());
    uint64_t start = 0;
    for (const File& base : run->bases) {
      const Mark& own = base.header.mark();
      if (TimeOf(own) <= time && IndexOf(own) > IndexOf(*mark)) mark = own;
      if (IndexOf(own) <= IndexOf(*mark)) start = IndexOf(own);
    }
    return Moment{start, IndexOf(*mark), RevisionOf(*mark)};
  }
  return Lacks(*this, TimeText(time), ListRuns(*this, "it has ", [](const Run& run) {
    if (!run.has_times()) return std::string();
    return absl::StrCat(TimeText(run.first_time()), " to ",
                        TimeText(TimeOf(run.logs.back().summary.last_mark())));
  }));
}

}  // namespace bulkhead::archive
