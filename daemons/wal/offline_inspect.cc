#include "daemons/wal/offline_inspect.h"

#include <absl/strings/str_cat.h>

#include <iostream>
#include <set>

#include "daemons/wal/posix_directory.h"
#include "daemons/wal/recovery.h"
#include "daemons/wal/segment_reader.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/bulkhead/peer.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/dump/describe.h"
#include "shared/ipc/messages.h"

namespace bulkhead::wal {
namespace {

void Print(const Record& record, bool with_values) {
  switch (record.type) {
    case RecordType::kEntry:
      std::cout << "entry " << record.index << " term " << record.term << ": "
                << (record.extra == static_cast<uint64_t>(ipc::EntryKind::kMembership)
                        ? dump::Describe(record.payload, logpb::MembershipChange(), with_values)
                        : dump::Describe(record.payload, etcdserverpb::InternalRaftRequest(),
                                         with_values));
      break;
    case RecordType::kIdentity:
      std::cout << "identity: " << dump::Describe(record.payload, peerpb::Identity(), with_values);
      break;
    case RecordType::kHardState:
      std::cout << "state: term " << record.term << " vote " << log::Hex(record.extra) << " commit "
                << record.index;
      break;
    case RecordType::kMark:
      std::cout << (record.extra != 0 ? "reset at " : "cut at ") << record.index << " term "
                << record.term;
      break;
    case RecordType::kSeal:
      std::cout << "clean stop";
      break;
    case RecordType::kLink:
      std::cout << "end of segment";
      break;
  }
  std::cout << '\n';
}

absl::Status PrintSegment(Directory& directory, uint64_t sequence, const offline::Job& job) {
  auto reader = SegmentReader::Open(directory, sequence);
  RETURN_IF_ERROR(reader.status());
  // Whole records may lie beyond a torn one, but are no part of the log.
  const auto next = SegmentReader::Open(directory, sequence + 1);
  const uint64_t end = next.ok() ? next->header().previous_end : reader->file_bytes();
  const uint64_t start_index = job.Number("start-index");
  std::cout << "segment " << SegmentName(sequence) << '\n';
  for (uint64_t offset = sizeof(SegmentHeader); offset < end;) {
    const auto read = reader->TryRead(offset);
    RETURN_IF_ERROR(read.status());
    if (!read->has_value()) break;
    const Record& record = **read;
    if (record.type != RecordType::kEntry || record.index >= start_index) {
      Print(record, job.Has("values"));
    }
    offset += RecordBytes(record);
  }
  return absl::OkStatus();
}

absl::Status Verify(Directory& directory, const std::string& path) {
  const absl::StatusOr<Recovered> log = Recover(directory);
  RETURN_IF_ERROR(log.status());
  if (log->segments.empty()) return absl::NotFoundError(path + " holds no log");
  if (log->torn_bytes > 0) {
    offline::Warn(absl::StrCat(directory.PathOf(SegmentName(log->segments.back().sequence)),
                               " ends with a torn write of ", log->torn_bytes, " bytes at offset ",
                               log->end(), ", which the next start drops"));
  }
  ipcpb::LogState state;
  CHECK(state.ParseFromString(log->contents.EncodeState()));
  offline::Tell("mark-index", state.mark_index());
  offline::Tell("last-index", state.last_index());
  offline::Tell("commit", state.commit());
  offline::Tell("term", state.term());
  return absl::OkStatus();
}

}  // namespace

absl::Status VerifyCommand(offline::Job& job) {
  const auto directory = OpenPosixDirectory(job.directory(), Durability::kSynced);
  RETURN_IF_ERROR(directory.status());
  return Verify(**directory, job.directory());
}

absl::Status DumpCommand(offline::Job& job) {
  const auto directory = OpenPosixDirectory(job.directory(), Durability::kSynced);
  RETURN_IF_ERROR(directory.status());
  const auto names = (*directory)->List();
  RETURN_IF_ERROR(names.status());
  std::set<uint64_t> sequences;
  for (const std::string& name : *names) {
    if (const auto sequence = ParseSegmentName(name)) sequences.insert(*sequence);
  }
  for (const uint64_t sequence : sequences) {
    RETURN_IF_ERROR(PrintSegment(**directory, sequence, job));
  }
  return Verify(**directory, job.directory());
}

}  // namespace bulkhead::wal
