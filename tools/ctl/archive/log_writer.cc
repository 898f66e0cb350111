#include "tools/ctl/archive/log_writer.h"

#include "shared/base/status.h"

namespace bulkhead::ctl {
namespace {

using archive::FileName;
using archive::RecordWriter;

constexpr uint64_t kFileBytesMax = 64 << 20;

}  // namespace

absl::Status LogWriter::Open(const archive::Catalog& catalog) {
  dir_ = catalog.dir;
  cluster_id_ = catalog.cluster_id;
  for (const archive::Run& run : catalog.runs) {
    for (const archive::File& log : run.logs) {
      if (log.name.is_open) {
        absl::StatusOr<RecordWriter> file = RecordWriter::Open(log.path(), log.bytes);
        RETURN_IF_ERROR(file.status());
        RETURN_IF_ERROR(Seal(*file, log.name.number, log.summary));
      }
      if (log.name.number < number_) continue;
      number_ = resumed_from_ = log.name.number;
      voter_instances_ = log.header.voter_instances();
      summary_ = log.summary;
      has_run_ = true;
    }
  }
  // What is still open has no header, or is a base that was never finished.
  for (const disk::Path& path : disk::List(dir_)) {
    const std::optional<FileName> name = FileName::Parse(path.filename());
    if (name && name->is_open) RETURN_IF_ERROR(disk::RemoveTree(path));
    if (name && !name->is_open && !name->is_base) number_ = std::max(number_, name->number);
  }
  return absl::OkStatus();
}

absl::Status LogWriter::BeginRun(uint64_t cluster_id, uint64_t after, uint64_t after_term) {
  RETURN_IF_ERROR(Close());
  cluster_id_ = cluster_id;
  summary_.Clear();
  summary_.set_last(after);
  summary_.set_last_term(after_term);
  has_run_ = true;
  return absl::OkStatus();
}

absl::Status LogWriter::Add(const archivepb::Record& record) {
  if (!file_) {
    absl::StatusOr<RecordWriter> file =
        RecordWriter::Open(dir_ / FileName{.number = ++number_, .is_open = true}.Text());
    RETURN_IF_ERROR(file.status());
    file_ = *std::move(file);
    opened_at_ = Clock::now();
    archivepb::Record first;
    archivepb::Header& header = *first.mutable_header();
    header.set_cluster_id(cluster_id_);
    header.set_after(summary_.last());
    header.set_after_term(summary_.last_term());
    *header.mutable_anchor() = summary_.anchor();
    *header.mutable_voter_instances() = voter_instances_;
    if (summary_.has_last_mark()) *header.mutable_mark() = summary_.last_mark();
    summary_ = archive::EmptySummary(header);
    RETURN_IF_ERROR(file_->Add(first));
    RETURN_IF_ERROR(file_->Sync());
    RETURN_IF_ERROR(disk::SyncDir(dir_));
  }
  if (!archive::Summarise(record, summary_))
    return absl::InternalError("a record does not follow the archive's end");
  const uint64_t before = file_->size();
  RETURN_IF_ERROR(file_->Add(record));
  bytes_written_ += file_->size() - before;
  return absl::OkStatus();
}

absl::Status LogWriter::Sync() { return file_ ? file_->Sync() : absl::OkStatus(); }

absl::StatusOr<bool> LogWriter::CloseIfDue(Duration age_max) {
  if (!file_ || (file_->size() < kFileBytesMax && Clock::now() - opened_at_ < age_max))
    return false;
  RETURN_IF_ERROR(Close());
  return true;
}

absl::Status LogWriter::Close() {
  std::optional<RecordWriter> file = std::exchange(file_, std::nullopt);
  return file ? Seal(*file, number_, summary_) : absl::OkStatus();
}

absl::Status LogWriter::Seal(RecordWriter& file, uint64_t number,
                             const archivepb::Summary& summary) const {
  archivepb::Record last;
  *last.mutable_end() = summary;
  RETURN_IF_ERROR(file.Add(last));
  RETURN_IF_ERROR(file.Sync());
  return disk::Move(dir_ / FileName{.number = number, .is_open = true}.Text(),
                    dir_ / FileName{.number = number}.Text());
}

}  // namespace bulkhead::ctl
