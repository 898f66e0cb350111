#include "shared/archive/files.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "shared/archive/record_file.h"
#include "shared/base/status.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::archive {
namespace {

using archivepb::Record;
using archivepb::Summary;

// The archiver may have closed an open file since it was listed.
absl::StatusOr<RecordReader> OpenEither(const disk::Path& dir, FileName name) {
  absl::StatusOr<RecordReader> reader = RecordReader::Open(dir / name.Text());
  if (reader.ok() || !name.is_open || disk::Exists(dir / name.Text())) return reader;
  name.is_open = false;
  return RecordReader::Open(dir / name.Text());
}

void AddMark(const Mark& mark, Summary& summary) {
  if (!summary.has_first_mark()) {
    *summary.mutable_first_mark() = mark;
  } else if (IsUnseen(summary.last_mark(), mark)) {
    Summary::Unseen& unseen = *summary.add_unseen();
    *unseen.mutable_before() = summary.last_mark();
    *unseen.mutable_after() = mark;
  }
  *summary.mutable_last_mark() = mark;
}

void ReadOpenLog(RecordReader& reader, File& file) {
  file.summary = EmptySummary(file.header);
  for (Record record; !reader.at_end();) {
    file.bytes = reader.offset();
    absl::Status status = reader.Next(record);
    if (status.ok() && record.has_end()) return;
    if (status.ok() && !Summarise(record, file.summary))
      status = reader.Damaged("a record is out of place");
    if (status.ok()) continue;
    if (reader.Last(record).ok()) file.damage = status;
    return;
  }
  file.bytes = reader.offset();
}

}  // namespace

bool IsUnseen(const Mark& before, const Mark& after) {
  return IndexOf(before) != IndexOf(after) && TimeOf(after) - TimeOf(before) > kResolution;
}

uint32_t CrcOf(const peerpb::Entries::Entry& entry) {
  return etcd_files::ExtendCrc32c(static_cast<uint32_t>(entry.term()), entry.payload());
}

std::optional<FileName> FileName::Parse(const std::string& text) {
  FileName name{.is_base = text.starts_with("base-"), .is_open = text.ends_with(".partial")};
  const size_t digits = text.find('-') + 1;
  if (!absl::SimpleAtoi(text.substr(digits, text.find('.') - digits), &name.number) ||
      name.Text() != text) {
    return std::nullopt;
  }
  return name;
}

std::string FileName::Text() const {
  return absl::StrFormat("%s-%012d.%s", is_base ? "base" : "log", number,
                         is_open ? "partial" : "bha");
}

Summary EmptySummary(const archivepb::Header& header) {
  Summary summary;
  summary.set_last(header.after());
  summary.set_last_term(header.after_term());
  *summary.mutable_anchor() = header.anchor();
  if (header.has_mark()) AddMark(header.mark(), summary);
  return summary;
}

bool Summarise(const Record& record, Summary& summary) {
  if (record.has_mark()) {
    if (IndexOf(record.mark()) != summary.last()) return false;
    AddMark(record.mark(), summary);
    return true;
  }
  const peerpb::Entries::Entry* anchor = nullptr;
  for (const peerpb::Entries::Entry& entry : record.entries().entries()) {
    summary.set_last(summary.last() + 1);
    summary.set_last_term(entry.term());
    if (entry.payload().empty()) continue;
    anchor = &entry;
    summary.mutable_anchor()->set_index(summary.last());
  }
  if (anchor != nullptr) summary.mutable_anchor()->set_crc(CrcOf(*anchor));
  return record.has_entries();
}

absl::StatusOr<File> File::Read(const disk::Path& dir, const FileName& name) {
  absl::StatusOr<RecordReader> reader = OpenEither(dir, name);
  RETURN_IF_ERROR(reader.status());
  Record record;
  RETURN_IF_ERROR(reader->Next(record));
  if (!record.has_header() || (name.is_base && IndexOf(record.header().mark()) != name.number))
    return reader->Damaged("its header does not fit its name");
  File file{.dir = dir, .name = name, .header = record.header(), .bytes = reader->size()};
  if (name.is_open) {
    ReadOpenLog(*reader, file);
    return file;
  }
  RETURN_IF_ERROR(reader->Last(record));
  if (!record.has_end() || record.end().last() < file.header.after())
    return absl::DataLossError(disk::Show(file.path()) + " is damaged: it is cut short");
  file.summary = record.end();
  return file;
}

absl::Status File::ForEach(Visitor visit) const {
  absl::StatusOr<RecordReader> reader = OpenEither(dir, name);
  RETURN_IF_ERROR(reader.status());
  Record record;
  RETURN_IF_ERROR(reader->Next(record));
  Summary seen = name.is_base ? Summary() : EmptySummary(header);
  while (reader->offset() < bytes) {
    RETURN_IF_ERROR(reader->Next(record));
    if (record.has_end()) break;
    if (name.is_base ? !record.has_chunk() : !Summarise(record, seen))
      return reader->Damaged("a record is out of place");
    RETURN_IF_ERROR(visit(record, reader->offset()));
  }
  if (reader->offset() != bytes || seen.last() != summary.last() ||
      IndexOf(seen.last_mark()) != IndexOf(summary.last_mark())) {
    return reader->Damaged("it does not hold what its end says");
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::archive
