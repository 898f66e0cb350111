#include "daemons/applier/etcd/wal.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>

#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/disk/input_file.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {
namespace {

using etcd_files::ExtendCrc32c;
using etcd_files::ProgressFn;
using etcdfilepb::WalRecord;

constexpr uint64_t kFrameHeaderBytes = 8;
constexpr uint64_t kRecordBytesMax = 1 << 30;
constexpr uint64_t kSectorBytes = 512;
constexpr uint64_t kReadAheadBytes = 256 << 10;
// A name is a sequence number and an index, of 16 hexadecimal digits each.
constexpr size_t kNumberDigits = 16;
constexpr size_t kStemSize = 2 * kNumberDigits + 1;

// The newest unbroken series. Older files are ones that etcd had begun to remove.
std::vector<std::string> ListFiles(const std::string& directory) {
  std::vector<std::string> paths;
  uint64_t previous = 0;
  for (const disk::Path& path : disk::List(directory)) {
    const std::string stem = path.stem();
    uint64_t sequence = 0;
    if (path.extension() != ".wal" || stem.size() != kStemSize ||
        !absl::SimpleHexAtoi(stem.substr(0, kNumberDigits), &sequence)) {
      continue;
    }
    if (sequence != previous + 1) paths.clear();
    paths.push_back(path);
    previous = sequence;
  }
  return paths;
}

// Whether the part of some sector that `bytes` covers was never written.
bool HasBlankSector(std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kSectorBytes - offset % kSectorBytes);
    if (part.find_first_not_of('\0') == std::string_view::npos) return true;
    bytes.remove_prefix(part.size());
    offset += part.size();
  }
  return false;
}

// Walks the records of a series of files, checking the checksum that runs through them all.
class Scanner {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const WalRecord&)>;

  absl::Status Scan(const std::vector<std::string>& paths, Visitor visit) {
    for (const std::string& path : paths) {
      auto file = disk::InputFile::Open(path);
      RETURN_IF_ERROR(file.status());
      file_ = *std::move(file);
      window_.clear();
      window_offset_ = offset_ = 0;
      RETURN_IF_ERROR(ScanFile(/*is_last=*/&path == &paths.back(), visit));
      bytes_before_ += file_->size();
    }
    return absl::OkStatus();
  }

  uint64_t bytes_done() const { return bytes_before_ + offset_; }

  absl::Status Damaged(const char* what) const {
    return absl::DataLossError(
        absl::StrCat(file_->path(), " is damaged: the record at offset ", offset_, " ", what));
  }

 private:
  absl::Status ScanFile(bool is_last, Visitor visit) {
    const auto cut_short = [&] { return is_last ? absl::OkStatus() : Damaged("is cut short"); };
    while (offset_ < file_->size()) {
      const uint64_t left = file_->size() - offset_;
      if (left < kFrameHeaderBytes) return cut_short();
      auto bytes = Read(offset_, kFrameHeaderBytes);
      RETURN_IF_ERROR(bytes.status());
      const uint64_t header =
          boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(bytes->data()));
      if (header == 0) break;  // The rest was preallocated.
      // No header crosses a sector, so a crash cannot tear one.
      const uint64_t size = header << 8 >> 8;
      const uint64_t padding = -size % kFrameHeaderBytes;
      if (size > kRecordBytesMax || header >> 56 != (padding == 0 ? 0 : 0x80 | padding)) {
        return Damaged("has an impossible length");
      }
      if (size + padding > left - kFrameHeaderBytes) return cut_short();
      bytes = Read(offset_ + kFrameHeaderBytes, size + padding);
      RETURN_IF_ERROR(bytes.status());
      if (!Decode(bytes->substr(0, size))) {
        if (is_last && HasBlankSector(*bytes, offset_ + kFrameHeaderBytes)) break;
        return Damaged("has a wrong checksum");
      }
      RETURN_IF_ERROR(visit(record_));
      offset_ += kFrameHeaderBytes + size + padding;
    }
    return absl::OkStatus();
  }

  bool Decode(std::string_view bytes) {
    if (!ParseMessage(bytes, record_)) return false;
    if (!crc_ && record_.type() == WalRecord::CRC_SEED) crc_ = record_.crc();
    crc_ = ExtendCrc32c(crc_.value_or(0), record_.data());
    return record_.crc() == crc_;
  }

  // The bytes must be in the file, and last until the next call.
  absl::StatusOr<std::string_view> Read(uint64_t offset, uint64_t size) {
    if (offset + size > window_offset_ + window_.size()) {
      window_offset_ = offset;
      const uint64_t wanted = std::min(std::max(size, kReadAheadBytes), file_->size() - offset);
      RETURN_IF_ERROR(file_->Read(offset, wanted, window_));
    }
    return std::string_view(window_).substr(offset - window_offset_, size);
  }

  std::optional<disk::InputFile> file_;
  uint64_t bytes_before_ = 0;
  uint64_t offset_ = 0;
  std::string window_;
  uint64_t window_offset_ = 0;
  std::optional<uint32_t> crc_;
  WalRecord record_;
};

}  // namespace

absl::StatusOr<EtcdWal> EtcdWal::Open(const std::string& directory, const ProgressFn& progress) {
  EtcdWal wal;
  wal.paths_ = ListFiles(directory);
  uint64_t total = 0;
  for (const std::string& path : wal.paths_) {
    const auto file = disk::InputFile::Open(path);
    RETURN_IF_ERROR(file.status());
    total += file->size();
  }
  Scanner scanner;
  RETURN_IF_ERROR(scanner.Scan(wal.paths_, [&](const WalRecord& record) {
    progress(scanner.bytes_done(), total);
    return wal.Take(record) ? absl::OkStatus() : scanner.Damaged("makes no sense");
  }));
  progress(total, total);
  RETURN_IF_ERROR(wal.Settle(directory));
  return wal;
}

bool EtcdWal::Take(const WalRecord& record) {
  switch (record.type()) {
    case WalRecord::METADATA: {
      etcdfilepb::Metadata metadata;
      if (!ParseMessage(record.data(), metadata)) return false;
      if (metadata_.member_id() == 0) metadata_ = metadata;
      return metadata.member_id() == metadata_.member_id() &&
             metadata.cluster_id() == metadata_.cluster_id();
    }
    case WalRecord::ENTRY: {
      etcdfilepb::Entry entry;
      return ParseMessage(record.data(), entry) && TakeEntry(entry);
    }
    case WalRecord::HARD_STATE:
      return ParseMessage(record.data(), hard_state_);
    case WalRecord::SNAPSHOT_MARK: {
      etcdfilepb::SnapshotMark snapshot;
      if (!ParseMessage(record.data(), snapshot) || snapshot.index() > INT64_MAX) return false;
      const Run* run = FindRun(snapshot.index());
      const bool contradicts = run != nullptr && run->term != snapshot.term();
      marks_.push_back({snapshot, contradicts ? entries_written_ : 0});
      run_open_ = false;
      return true;
    }
    case WalRecord::CRC_SEED:
      return record.data().empty();
    default:
      return false;
  }
}

bool EtcdWal::TakeEntry(const etcdfilepb::Entry& entry) {
  const uint64_t index = entry.index();
  if (index == 0 || index > INT64_MAX || entry.term() == 0 ||
      !etcdfilepb::Entry::Type_IsValid(entry.type())) {
    return false;
  }
  if (!runs_.empty() && index != runs_.back().last + 1) {
    run_open_ = false;
    // It follows a snapshot from the leader, or replaces entries that were never committed.
    if (index > runs_.back().last) runs_.clear();
    while (!runs_.empty() && runs_.back().first >= index) runs_.pop_back();
    if (!runs_.empty()) runs_.back().last = index - 1;
  }
  const bool changes_members = entry.type() == etcdfilepb::Entry::CONF_CHANGE;
  if (run_open_ && runs_.back().term == entry.term() &&
      runs_.back().changes_members == changes_members) {
    runs_.back().last = index;
  } else {
    runs_.push_back({entries_written_, index, index, entry.term(), changes_members});
  }
  run_open_ = true;
  ++entries_written_;
  return true;
}

// Chooses the snapshot, and keeps only the entries after it.
absl::Status EtcdWal::Settle(const std::string& directory) {
  const auto damaged = [&](const std::string& what) {
    return absl::DataLossError("etcd's log in " + directory + " " + what);
  };
  if (metadata_.member_id() == 0 || metadata_.cluster_id() == 0) {
    return damaged("does not say which member it belongs to");
  }
  uint64_t stale_entries = 0;
  for (const Mark& mark : marks_) {
    // A snapshot from the leader is marked before the hard state and entries that accept it.
    const uint64_t index = mark.snapshot.index();
    const bool accepted =
        index <= hard_state_.commit() || (!runs_.empty() && runs_.front().first == index + 1);
    if (!accepted || index < snapshot_.index()) continue;
    snapshot_ = mark.snapshot;
    stale_entries = std::max(stale_entries, mark.stale_entries);
  }
  const uint64_t first = snapshot_.index() + 1;
  std::erase_if(runs_,
                [&](const Run& run) { return run.ordinal < stale_entries || run.last < first; });
  if (!runs_.empty()) {
    Run& front = runs_.front();
    if (front.first > first) {
      return damaged(absl::StrCat("lacks the entries from ", first, " to ", front.first - 1));
    }
    front.ordinal += first - front.first;
    front.first = first;
  }
  // etcd writes entries before the hard state that commits them.
  if (hard_state_.commit() > last_index()) {
    return damaged(absl::StrCat("ends at entry ", last_index(), ", before its commit index ",
                                hard_state_.commit()));
  }
  uint64_t term = snapshot_.term();
  for (const Run& run : runs_) {
    if (run.term < term) return damaged(absl::StrCat("goes back in term at entry ", run.first));
    term = run.term;
  }
  return absl::OkStatus();
}

const EtcdWal::Run* EtcdWal::FindRun(uint64_t index) const {
  const auto run = std::partition_point(runs_.begin(), runs_.end(),
                                        [&](const Run& each) { return each.last < index; });
  return run != runs_.end() && run->first <= index ? &*run : nullptr;
}

std::optional<uint64_t> EtcdWal::TermAt(uint64_t index) const {
  if (index == snapshot_.index()) return snapshot_.term();
  const Run* run = FindRun(index);
  return run != nullptr ? std::optional(run->term) : std::nullopt;
}

uint64_t EtcdWal::LastChangeUpTo(uint64_t index) const {
  uint64_t last = 0;
  for (const Run& run : runs_) {
    if (run.changes_members && run.first <= index) last = std::min(run.last, index);
  }
  return last;
}

absl::Status EtcdWal::ForEachEntry(
    absl::FunctionRef<absl::Status(const etcdfilepb::Entry&)> visit) const {
  const auto changed = [] { return absl::AbortedError("etcd's log changed while it was read"); };
  auto run = runs_.begin();
  uint64_t next_ordinal = 0;
  etcdfilepb::Entry entry;
  RETURN_IF_ERROR(Scanner().Scan(paths_, [&](const WalRecord& record) {
    if (record.type() != WalRecord::ENTRY) return absl::OkStatus();
    const uint64_t ordinal = next_ordinal++;
    if (run == runs_.end() || ordinal < run->ordinal) return absl::OkStatus();
    const uint64_t index = run->first + (ordinal - run->ordinal);
    if (!ParseMessage(record.data(), entry) || entry.index() != index) return changed();
    if (index == run->last) ++run;
    return visit(entry);
  }));
  return run == runs_.end() ? absl::OkStatus() : changed();
}

}  // namespace bulkhead::applier
