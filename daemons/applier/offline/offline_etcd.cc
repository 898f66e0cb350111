#include "daemons/applier/offline/offline_etcd.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "daemons/applier/etcd/conversion.h"
#include "daemons/applier/etcd/snap_file.h"
#include "daemons/applier/etcd/wal_writer.h"
#include "daemons/applier/offline/offline_export.h"
#include "daemons/applier/offline/sources.h"
#include "daemons/applier/transfer/backup.h"
#include "proto/bulkhead/offline.pb.h"
#include "proto/bulkhead/peer.pb.h"
#include "shared/api/parse.h"
#include "shared/etcd_files/entries.h"

namespace bulkhead::applier {
namespace {

using offlinepb::LogRecord;

absl::Status NotInEtcdMode() {
  return absl::FailedPreconditionError(
      "this member's cluster is not in etcd mode, so etcd could not read its log; to move to etcd, "
      "save a snapshot and restore it");
}

absl::Status ForEachRecord(const disk::Path& path,
                           absl::FunctionRef<absl::Status(const LogRecord&)> visit) {
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  for (LogRecord record; !record.has_identity();) {
    record.Clear();
    if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(&record, &stream, nullptr))
      return absl::UnavailableError("cannot read " + disk::Show(path));
    RETURN_IF_ERROR(visit(record));
  }
  return absl::OkStatus();
}

bool BeganInEtcdMode(const disk::Path& records) {
  peerpb::Identity identity;
  const absl::Status read = ForEachRecord(records, [&](const LogRecord& record) {
    if (record.has_identity() && !ParseMessage(record.identity(), identity)) identity.Clear();
    return absl::OkStatus();
  });
  return read.ok() && identity.first_membership().has_etcd_mode();
}

// Sends what it is given to the disk as it comes. One sync of a whole database would hold up the
// syncs of every other program on that disk.
class WriteBehind : public std::filebuf {
 public:
  explicit WriteBehind(const Fd& file) : file_(file) {}

 private:
  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    constexpr std::streamsize kStepBytes = 1 << 20;
    const std::streamsize written = std::filebuf::xsputn(bytes, count);
    unsent_ += written;
    if (unsent_ >= kStepBytes) {
      unsent_ = 0;
      if (sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) !=
          0)
        return 0;
    }
    return written;
  }

  const Fd& file_;
  std::streamsize unsent_ = 0;
};

absl::Status WriteSynced(const disk::Path& path,
                         absl::FunctionRef<absl::Status(std::ostream&)> write) {
  RETURN_IF_ERROR(disk::MakeDir(path.parent_path()));
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  WriteBehind buffer(file);
  std::ostream out(buffer.open(path, std::ios::out | std::ios::binary));
  RETURN_IF_ERROR(write(out));
  if (!out || buffer.close() == nullptr || fsync(file.get()) != 0)
    return ErrnoError("cannot write " + disk::Show(path));
  return disk::SyncDir(path.parent_path());
}

// The log keeps every entry that the member has acknowledged, and its vote.
absl::Status WriteLog(const disk::Path& records, const etcdfilepb::SnapshotMark& snapshot,
                      std::ostream& out) {
  etcdfilepb::Metadata metadata;
  etcdfilepb::HardState state;
  RETURN_IF_ERROR(ForEachRecord(records, [&](const LogRecord& record) {
    if (record.mark().index() > snapshot.index())
      return absl::FailedPreconditionError(
          "the store is behind the log: let this member catch up first");
    if (peerpb::Identity identity;
        record.has_identity() && ParseMessage(record.identity(), identity)) {
      metadata.set_member_id(identity.member_id());
      metadata.set_cluster_id(identity.cluster_id());
    }
    if (!record.has_hard_state()) return absl::OkStatus();
    state.set_term(std::max(record.hard_state().term(), snapshot.term()));
    state.set_vote(state.term() == record.hard_state().term() ? record.hard_state().vote() : 0);
    state.set_commit(std::max(record.hard_state().commit(), snapshot.index()));
    return absl::OkStatus();
  }));
  EtcdWalWriter wal(out, metadata, snapshot);
  uint64_t last = snapshot.index();
  bool is_replaced = false;  // The store is a snapshot that the log has yet to adopt.
  RETURN_IF_ERROR(ForEachRecord(records, [&](const LogRecord& record) {
    const LogRecord::Entry& ours = record.entry();
    is_replaced |= ours.index() == snapshot.index() && ours.term() != snapshot.term();
    if (is_replaced || ours.index() <= snapshot.index()) return absl::OkStatus();
    etcdfilepb::Entry entry;
    if (!etcd_files::ToEtcd(ours.is_membership(), ours.payload(), entry)) return NotInEtcdMode();
    entry.set_index(last = ours.index());
    entry.set_term(ours.term());
    wal.Add(entry);
    return absl::OkStatus();
  }));
  state.set_commit(std::min(state.commit(), last));
  wal.Add(state);
  return absl::OkStatus();
}

}  // namespace

absl::Status InspectEtcdCommand(offline::Job& job) {
  const absl::StatusOr<bool> found = MayHoldV2Keys(job.Text("snap-dir"), job.Text("wal-dir"));
  if (found.ok()) offline::Tell("v2-keys", *found ? 1 : 0);
  return found.status();
}

absl::Status ExportEtcdCommand(offline::Job& job) {
  const disk::Path member = job.directory();
  RETURN_IF_ERROR(disk::MakeDir(member / "replica"));
  Replica replica(member / "replica");
  const disk::Path records = replica.dir() / "log-records";
  RETURN_IF_ERROR(CopyMember(job, replica, records));
  const Replica::State state = replica.Result();
  const etcd_files::Members members = ReadMembers(*state.view);
  // A member that is killed in its first moments has its log alone. etcd then builds the database.
  const bool has_store = state.progress.applied_index != 0;
  if (has_store ? !members.etcd_mode : !BeganInEtcdMode(records)) return NotInEtcdMode();
  if (state.progress.digest.diverged_at != 0)
    return absl::FailedPreconditionError(
        "this member's data differs from the majority's: replace it instead");

  const etcdfilepb::RaftSnapshot snapshot =
      DescribeSnapshot(state.progress.applied_index, state.progress.applied_term, members);
  etcdfilepb::SnapshotMark mark;
  mark.set_index(state.progress.applied_index);
  mark.set_term(state.progress.applied_term);
  *mark.mutable_conf_state() = members.ToConfState();
  RETURN_IF_ERROR(WriteSynced(member / "wal" / EtcdWalWriter::kFileName,
                              [&](std::ostream& out) { return WriteLog(records, mark, out); }));
  RETURN_IF_ERROR(disk::MakeDir(member / "snap"));
  if (!has_store) return absl::OkStatus();
  RETURN_IF_ERROR(
      disk::WriteFile(member / "snap" / V2Store::FileName(mark), EncodeSnapFile(snapshot)));
  return WriteSynced(member / "snap" / "db", [&](std::ostream& out) {
    WriteDatabase(job, state, /*with_digest=*/false, out);
    return absl::OkStatus();
  });
}

}  // namespace bulkhead::applier
