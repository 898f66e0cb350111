#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "shared/base/status.h"
#include "shared/etcd_files/database.h"
#include "tools/ctl/snapshot/snapshot.h"
#include "tools/ctl/text/box_table.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using etcd_files::SnapshotStatus;

// A quick run shows no progress, because scripts often read standard error with the output.
constexpr Duration kSilence = std::chrono::seconds(2);

struct Flags {
  std::string file;
  bool skip_hash_check = false;
};

absl::StatusOr<SnapshotStatus> Read(const Flags& flags) {
  const auto database = bolt::Reader::Open(flags.file);
  RETURN_IF_ERROR(database.status());
  ProgressMeter meter(kSilence);
  const auto show = [&meter](const char* stage) {
    return [&meter, stage](uint64_t done, uint64_t total) { meter.Show(stage, done, total); };
  };
  // A member's own database has no digest, and is a whole number of pages.
  const bool is_bare = database->file().size() % database->page_bytes() == 0;
  if (!is_bare && !flags.skip_hash_check) {
    RETURN_IF_ERROR(etcd_files::CheckDigest(database->file(), show("checking the SHA-256")));
  }
  return SnapshotStatus::Read(*database, show("checking the database"));
}

absl::Status Print(const SnapshotStatus& status, const std::string& format) {
  const std::vector<std::string> row = {
      absl::StrCat(absl::Hex(status.hash)), absl::StrCat(status.revision),
      absl::StrCat(status.live_keys), HumanBytes(status.bytes), status.storage_version};
  if (format == "simple") {
    std::cout << absl::StrJoin(row, ", ") << '\n';
  } else if (format == "table") {
    std::cout << BoxTable({"HASH", "REVISION", "TOTAL KEYS", "TOTAL SIZE", "VERSION"}, {row});
  } else if (format == "json") {
    const nlohmann::ordered_json json = {{"hash", status.hash},
                                         {"revision", status.revision},
                                         {"totalKey", status.live_keys},
                                         {"totalSize", status.bytes},
                                         {"version", status.storage_version}};
    std::cout << json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  } else if (format == "fields") {
    std::cout << "\"Hash\" : " << status.hash << "\n\"Revision\" : " << status.revision
              << "\n\"Keys\" : " << status.live_keys << "\n\"Size\" : " << status.bytes
              << "\n\"Version\" : " << status.storage_version << '\n';
  } else {
    return absl::InvalidArgumentError(format + " not supported as output format");
  }
  return absl::OkStatus();
}

}  // namespace

void AddSnapshotStatus(Command snapshot) {
  const auto flags = std::make_shared<Flags>();
  snapshot.Add("status", "Check a snapshot, and print its hash, revision, keys, size and version.")
      .Required("file", flags->file, "A snapshot, or a stopped etcd member's member/snap/db.")
      .Option("--skip-hash-check", flags->skip_hash_check, "Do not check the SHA-256.")
      .Does([flags](const Globals& globals) {
        const absl::StatusOr<SnapshotStatus> status = Read(*flags);
        return status.ok() ? Print(*status, globals.write_out) : status.status();
      });
}

}  // namespace bulkhead::ctl
