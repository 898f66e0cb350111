#include "tools/ctl/archive/bases.h"

#include <absl/cleanup/cleanup.h>
#include <absl/time/clock.h>
#include <unistd.h>

#include <optional>

#include "shared/archive/record_file.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

using archive::File;
using archive::RecordWriter;

constexpr Duration kSilenceMax = std::chrono::seconds(30);
// A sync of the log may have to wait for all that a base has left unsynced.
constexpr uint64_t kUnsyncedBytesMax = 16 << 20;

}  // namespace

archive::Mark MarkNow(const operationspb::Position& position) {
  archive::Mark mark;
  *mark.mutable_position() = position;
  mark.set_unix_micros((absl::ToUnixMillis(absl::Now()) + 1) * 1000);
  return mark;
}

absl::StatusOr<File> TakeBase(Client& client, const disk::Path& dir, uint64_t cluster_id,
                              const std::function<bool()>& cancelled) {
  archive::FileName name{.is_base = true, .is_open = true};
  std::optional<RecordWriter> file;
  const absl::Cleanup remove_draft = [&] {
    name.is_open = true;
    if (file) unlink((dir / name.Text()).c_str());
  };
  ProgressMeter meter(std::chrono::seconds(2));
  operationspb::StoreChunk chunk;
  archivepb::Record record;
  uint64_t synced_bytes = 0;
  TimePoint heard_at = Clock::now();
  const auto take = [&] {
    if (!file) {
      if (chunk.header().cluster_id() != cluster_id)
        return absl::FailedPreconditionError("an endpoint belongs to another cluster");
      name.number = chunk.position().index();
      ASSIGN_OR_RETURN(opened, RecordWriter::Open(dir / name.Text()));
      file = std::move(opened);
      record.mutable_header()->set_cluster_id(cluster_id);
      *record.mutable_header()->mutable_mark() = MarkNow(chunk.position());
      RETURN_IF_ERROR(file->Add(record));
    }
    record.mutable_chunk()->swap(*chunk.mutable_chunk());
    RETURN_IF_ERROR(file->Add(record));
    if (file->size() - synced_bytes > kUnsyncedBytesMax) {
      synced_bytes = file->size();
      RETURN_IF_ERROR(file->Sync());
    }
    meter.Show("saving a base", file->size(), std::max(chunk.store_bytes(), file->size() + 1));
    heard_at = Clock::now();
    return absl::OkStatus();
  };
  std::string cause;
  RETURN_IF_ERROR(client.Call(
      rpc::kReadStore, operationspb::PositionRequest(), chunk,
      {.cancelled = [&] { return cancelled() || Clock::now() - heard_at > kSilenceMax; },
       .on_message = take,
       .cause = &cause}));
  record.mutable_end();
  RETURN_IF_ERROR(file->Add(record));
  RETURN_IF_ERROR(file->Sync());
  const disk::Path draft = dir / name.Text();
  name.is_open = false;
  if (!disk::Exists(dir / name.Text())) RETURN_IF_ERROR(disk::Move(draft, dir / name.Text()));
  return File::Read(dir, name);
}

absl::Status Prune(const disk::Path& dir, absl::Time oldest) {
  ASSIGN_OR_RETURN(catalog, archive::Catalog::Read(dir));
  const File* start = nullptr;
  for (const archive::Run& run : catalog.runs) {
    for (const File& base : run.bases) {
      if (archive::TimeOf(base.header.mark()) <= oldest) start = &base;
    }
  }
  if (start == nullptr) return absl::OkStatus();
  std::vector<disk::Path> unneeded;
  bool has_earlier_base = false;
  for (const archive::Run& run : catalog.runs) {
    for (const File& base : run.bases) {
      if (base.name.number >= start->name.number) continue;
      unneeded.push_back(base.path());
      has_earlier_base = true;
    }
    for (const File& log : run.logs) {
      const bool is_newest = &run == &catalog.runs.back() && &log == &run.logs.back();
      if (!log.name.is_open && !is_newest && log.summary.last() <= start->name.number &&
          archive::TimeOf(log.summary.last_mark()) <= oldest) {
        unneeded.push_back(log.path());
      }
    }
  }
  // Nothing can take a damaged base's place once the earlier files have gone.
  if (has_earlier_base) {
    RETURN_IF_ERROR(start->ForEach(
        [](const archivepb::Record& /*record*/, uint64_t /*offset*/) { return absl::OkStatus(); }));
  }
  for (const disk::Path& path : unneeded) RETURN_IF_ERROR(disk::RemoveTree(path));
  return absl::OkStatus();
}

}  // namespace bulkhead::ctl
