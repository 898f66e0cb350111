#include <absl/strings/str_cat.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "shared/archive/catalog.h"
#include "tools/ctl/archive/archive.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using archive::Catalog;
using archive::File;
using archive::RevisionOf;
using archive::Run;
using Json = nlohmann::ordered_json;

std::string TimeText(const archive::Mark& mark) { return archive::TimeText(archive::TimeOf(mark)); }

// Reads every file. Returns the catalog without those that are damaged.
absl::StatusOr<Catalog> Verify(const Catalog& listed, uint64_t& total_bytes) {
  std::map<disk::Path, const File*> files;
  for (const Run& run : listed.runs) {
    for (const auto* kind : {&run.bases, &run.logs}) {
      for (const File& file : *kind) {
        if (files.emplace(file.path(), &file).second) total_bytes += file.bytes;
      }
    }
  }
  ProgressMeter meter(std::chrono::seconds(2));
  uint64_t done_bytes = 0;
  std::map<disk::Path, absl::Status> damaged;
  for (const auto& [path, file] : files) {
    const absl::Status status = file->ForEach([&](const auto& /*record*/, uint64_t offset) {
      meter.Show("verifying", done_bytes + offset, total_bytes + 1);
      return absl::OkStatus();
    });
    done_bytes += file->bytes;
    if (!status.ok() && disk::Exists(path)) damaged.emplace(path, status);
  }
  return damaged.empty() ? listed : Catalog::Read(listed.dir, damaged);
}

Json Describe(const Catalog& catalog, uint64_t bytes) {
  Json report = {{"cluster_id", IdText(catalog.cluster_id)},
                 {"bytes", bytes},
                 {"spans", Json::array()},
                 {"gaps", Json::array()},
                 {"damage", Json::array()}};
  std::optional<int64_t> reached;
  for (const Run& run : catalog.runs) {
    if (run.bases.empty()) continue;
    if (reached && RevisionOf(run.first()) > *reached + 1) {
      report["gaps"].push_back(
          {{"first_revision", *reached + 1}, {"last_revision", RevisionOf(run.first()) - 1}});
    }
    reached = std::max(reached.value_or(0), RevisionOf(run.last()));
    Json span = {{"first_revision", RevisionOf(run.first())},
                 {"last_revision", RevisionOf(run.last())},
                 {"bases", run.bases.size()},
                 {"time_gaps", Json::array()}};
    if (run.has_times()) {
      span["first_time"] = archive::TimeText(run.first_time());
      span["last_time"] = TimeText(run.logs.back().summary.last_mark());
    }
    for (const File& log : run.logs) {
      for (const archivepb::Summary::Unseen& unseen : log.summary.unseen()) {
        if (archive::TimeOf(unseen.after()) <= run.first_time()) continue;
        span["time_gaps"].push_back({{"after", TimeText(unseen.before())},
                                     {"before", TimeText(unseen.after())},
                                     {"first_revision", RevisionOf(unseen.before())},
                                     {"last_revision", RevisionOf(unseen.after())}});
      }
    }
    report["spans"].push_back(span);
  }
  for (const absl::Status& damage : catalog.damage) report["damage"].push_back(damage.message());
  return report;
}

void Print(const Json& report) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  std::cout << "cluster " << text(report["cluster_id"]) << ", " << HumanBytes(report["bytes"])
            << (report["damage"].empty() ? ", verified\n" : ", DAMAGED\n");
  for (const Json& span : report["spans"]) {
    for (const Json& gap : report["gaps"]) {
      if (gap["last_revision"].get<int64_t>() + 1 != span["first_revision"]) continue;
      std::cout << "GAP: lacks revisions " << gap["first_revision"] << " to "
                << gap["last_revision"] << '\n';
    }
    std::cout << "restores revisions " << span["first_revision"] << " to " << span["last_revision"]
              << '\n';
    if (span.contains("first_time"))
      std::cout << "  and times " << text(span["first_time"]) << " to " << text(span["last_time"])
                << '\n';
    for (const Json& gap : span["time_gaps"]) {
      std::cout << "  but no time between " << text(gap["after"]) << " and " << text(gap["before"])
                << "\n    (revisions " << gap["first_revision"] << " to " << gap["last_revision"]
                << ")\n";
    }
  }
  for (const Json& damage : report["damage"]) std::cout << Wrap("", text(damage));
}

absl::Status Status(const Invocation& call) {
  ASSIGN_OR_RETURN(listed, Catalog::Read(call.words[0]));
  if (listed.runs.empty() && listed.damage.empty())
    return absl::NotFoundError(disk::Show(listed.dir) + " holds no archive");
  uint64_t bytes = 0;
  ASSIGN_OR_RETURN(catalog, Verify(listed, bytes));
  const Json report = Describe(catalog, bytes);
  RETURN_IF_ERROR(Show(
      call, {.simple = [&] { Print(report); },
             .json = [&] { return report.dump(-1, ' ', false, Json::error_handler_t::replace); }}));
  if (!catalog.damage.empty()) return catalog.damage.front();
  if (report["spans"].empty()) return absl::NotFoundError("the archive has no base yet");
  if (catalog.runs.back().bases.empty())
    return absl::NotFoundError(
        "the archive's last log files have no base yet, and restore nothing");
  return absl::OkStatus();
}

}  // namespace

void AddArchiveStatus(Command archive) {
  archive.Add("status", "Verify an archive, and say which revisions and times it can restore.")
      .Takes("DIR", 1, 1)
      .Does(Status);
}

}  // namespace bulkhead::ctl
