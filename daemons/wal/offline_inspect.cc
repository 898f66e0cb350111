#include "daemons/wal/offline_inspect.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/delimited_message_util.h>

#include <fstream>
#include <iostream>
#include <set>

#include "daemons/wal/posix_directory.h"
#include "daemons/wal/recovery.h"
#include "daemons/wal/segment_reader.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/bulkhead/offline.pb.h"
#include "proto/bulkhead/peer.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "shared/base/fd.h"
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

// Visits the entries that the log holds, and not those that later ones replaced.
absl::Status ForEachEntry(Directory& directory, const Contents& contents,
                          absl::FunctionRef<void(const Record&)> visit) {
  std::optional<SegmentReader> reader;
  Contents::SeekPoint point;
  uint64_t offset = 0;
  for (uint64_t index = contents.mark_index() + 1; index <= contents.last_index();) {
    if (const Contents::SeekPoint found = contents.Find(index);
        !reader || found.index != point.index) {
      if (!reader || found.position.segment != point.position.segment) {
        auto opened = SegmentReader::Open(directory, found.position.segment);
        RETURN_IF_ERROR(opened.status());
        reader.emplace(*std::move(opened));
      }
      point = found;
      offset = point.position.offset;
    }
    const absl::StatusOr<Record> record = reader->Read(offset);
    RETURN_IF_ERROR(record.status());
    offset += RecordBytes(*record);
    if (record->type != RecordType::kEntry || record->index != index) continue;
    visit(*record);
    ++index;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ExportCommand(offline::Job& job) {
  const auto directory = OpenPosixDirectory(job.directory(), Durability::kSynced);
  RETURN_IF_ERROR(directory.status());
  const absl::StatusOr<Recovered> log = Recover(**directory);
  RETURN_IF_ERROR(log.status());
  if (log->segments.empty()) return absl::NotFoundError(job.directory() + " holds no log");
  ipcpb::LogState state;
  CHECK(state.ParseFromString(log->contents.EncodeState()));

  const std::string& path = job.Text("records");
  std::ofstream file(path, std::ios::binary);
  offlinepb::LogRecord out;
  const auto write = [&] { google::protobuf::util::SerializeDelimitedToOstream(out, &file); };
  out.mutable_mark()->set_index(state.mark_index());
  out.mutable_mark()->set_term(state.mark_term());
  out.mutable_mark()->set_payload(state.mark_payload());
  write();
  out.mutable_hard_state()->set_term(state.term());
  out.mutable_hard_state()->set_vote(state.vote());
  out.mutable_hard_state()->set_commit(state.commit());
  write();
  RETURN_IF_ERROR(ForEachEntry(**directory, log->contents, [&](const Record& record) {
    offlinepb::LogRecord::Entry& entry = *out.mutable_entry();
    entry.set_index(record.index);
    entry.set_term(record.term);
    entry.set_is_membership(record.extra == static_cast<uint64_t>(ipc::EntryKind::kMembership));
    entry.mutable_payload()->assign(record.payload);
    write();
  }));
  out.set_identity(state.identity());
  write();
  file.close();
  return file ? absl::OkStatus() : ErrnoError("cannot write " + path);
}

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
