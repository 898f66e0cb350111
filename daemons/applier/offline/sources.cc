#include "daemons/applier/offline/sources.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "daemons/applier/transfer/snapshot_chunk.h"
#include "proto/bulkhead/offline.pb.h"
#include "shared/archive/catalog.h"
#include "shared/data_dir/layout.h"
#include "shared/disk/lock_files.h"
#include "shared/offline/run.h"

namespace bulkhead::applier {
namespace {

namespace fs = std::filesystem;

absl::Status Naming(const disk::Path& path, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(disk::Show(path), ": ", status.message())};
}

// ---- An archive ----

absl::Status LoadBase(offline::Job& job, const archive::File& base, Replica& replica) {
  const auto database = replica.directory().Stage(replica.directory().NextGeneration());
  RETURN_IF_ERROR(database.status());
  Batch batch(**database);
  uint64_t chunks = 0;
  std::string held;  // Only the file's end shows that a chunk is the last.
  const auto stage = [&](bool last) {
    const absl::StatusOr<uint32_t> format =
        ReadChunk(held, base.name.number, chunks++, last, batch);
    RETURN_IF_ERROR(Naming(base.path(), format.status()));
    if (*format != kFormatVersion)
      return absl::DataLossError(disk::Show(base.path()) + " has a format that no base has");
    RETURN_IF_ERROR((*database)->Write(batch));
    batch.Clear();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(base.ForEach([&](const archivepb::Record& record, uint64_t offset) {
    if (!held.empty()) RETURN_IF_ERROR(stage(/*last=*/false));
    held = record.chunk();
    job.Report("reading the base", offset, base.bytes);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(stage(/*last=*/true));
  job.Report("reading the base", base.bytes, base.bytes);
  return replica.Load(database);
}

// Catches files from two histories, and any entry that this release applies differently.
bool Agrees(const Replica& replica, const operationspb::Position& position) {
  const Progress& progress = replica.progress();
  const bool has_digest =
      replica.digest_is_comparable() && position.digest_scheme() == kDigestScheme &&
      position.digest_start() == progress.digest.start_index && position.digest_start() != 0;
  return position.revision() == progress.revision &&
         (!has_digest || position.digest() == progress.digest.value);
}

class LogReplay {
 public:
  LogReplay(offline::Job& job, Replica& replica, uint64_t last)
      : job_(job), replica_(replica), last_(last) {}

  absl::Status Run(const std::vector<archive::File>& logs, int64_t revision) {
    std::vector<const archive::File*> needed;
    for (const archive::File& log : logs) {
      if (log.summary.last() <= applied() || log.header.after() >= last_) continue;
      needed.push_back(&log);
      total_bytes_ += log.bytes;
      if (archive::RevisionOf(log.summary.last_mark()) > revision) break;
    }
    for (const archive::File* log : needed) {
      uint64_t index = log->header.after();
      const absl::Status status = log->ForEach([&](const auto& record, uint64_t offset) {
        job_.Report("replaying the log", done_bytes_ + offset, total_bytes_ + 1);
        return Naming(log->path(), Play(record, index));
      });
      if (absl::IsCancelled(status)) break;
      RETURN_IF_ERROR(status);
      done_bytes_ += log->bytes;
    }
    if (total_bytes_ != 0) job_.Report("replaying the log", total_bytes_, total_bytes_);
    if (!disagrees_from_) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat("from revision ", *disagrees_from_,
                                            " on, the archive's log gives another state than a "
                                            "member had then. If that member's data had diverged, "
                                            "choose an earlier or a later moment"));
  }

 private:
  uint64_t applied() const { return replica_.progress().applied_index; }

  // `index` is that of the entry before the record. CANCELLED once no more is needed.
  absl::Status Play(const archivepb::Record& record, uint64_t& index) {
    // A mark is one member's word, so a later one that agrees overrules it.
    if (record.has_mark() && index == applied()) {
      if (Agrees(replica_, record.mark().position())) {
        disagrees_from_.reset();
      } else if (!disagrees_from_) {
        disagrees_from_ = replica_.progress().revision;
      }
    }
    for (const peerpb::Entries::Entry& entry : record.entries().entries()) {
      if (++index > last_) return absl::CancelledError();
      if (index <= applied()) continue;
      RETURN_IF_ERROR(replica_.Apply(
          {index, entry.term(), static_cast<ipc::EntryKind>(entry.kind())}, entry.payload()));
      if (replica_.stopped()) return absl::CancelledError();
    }
    return record.has_mark() && index >= last_ ? absl::CancelledError() : absl::OkStatus();
  }

  offline::Job& job_;
  Replica& replica_;
  const uint64_t last_;
  std::optional<int64_t> disagrees_from_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

absl::Status LoadArchive(offline::Job& job, Replica& replica) {
  const auto catalog = archive::Catalog::Read(job.Text("archive"));
  RETURN_IF_ERROR(catalog.status());
  const uint64_t last = job.Number("index");
  const auto revision = static_cast<int64_t>(job.Number("revision"));
  for (auto run = catalog->runs.rbegin(); run != catalog->runs.rend(); ++run) {
    const auto base = std::ranges::find(run->bases, job.Number("base"),
                                        [](const archive::File& each) { return each.name.number; });
    if (base == run->bases.end() || archive::IndexOf(run->last()) < last) continue;
    RETURN_IF_ERROR(LoadBase(job, *base, replica));
    replica.StopAfter(revision);
    RETURN_IF_ERROR(LogReplay(job, replica, last).Run(run->logs, revision));
    if (replica.Result().progress.revision == revision) return absl::OkStatus();
    return absl::NotFoundError(absl::StrCat("the cluster never had revision ", revision,
                                            ": it went past it, as it does after a restore"));
  }
  return absl::NotFoundError("the archive was pruned while it was being read");
}

// ---- A stopped member ----

absl::Status CopyStore(offline::Job& job, const disk::Path& from, const disk::Path& to) {
  std::vector<disk::Path> files;
  uint64_t total = 0;
  std::error_code error;
  for (const disk::Path& store : disk::List(from)) {
    if (!store.filename().string().starts_with("db-")) continue;
    RETURN_IF_ERROR(disk::MakeDir(to / store.filename()));
    for (const disk::Path& file : disk::List(store))
      total += fs::file_size(files.emplace_back(file), error);
  }
  uint64_t done = 0;
  for (const disk::Path& file : files) {
    const disk::Path copy = to / file.lexically_relative(from);
    // RocksDB never changes these, so on one file system a link will do.
    const bool is_linked = (file.extension() == ".sst" || file.extension() == ".blob") &&
                           link(file.c_str(), copy.c_str()) == 0;
    if (!is_linked && fs::copy_file(file, copy, error))
      fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot copy " + disk::Show(file));
    job.Report("copying the store", done += fs::file_size(copy, error), total);
  }
  return absl::OkStatus();
}

// A commit index is saved only with the next write, so the entries after it may be acknowledged
// writes. Any other among them was never answered, and so may or may not take effect.
absl::Status ReplayTail(const offline::Job& job, const disk::Path& records, Replica& replica) {
  std::ifstream file(records, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  const uint64_t stored = replica.progress().applied_index;
  uint64_t commit = 0;
  uint64_t in_doubt = 0;
  for (offlinepb::LogRecord record; !record.has_identity();) {
    record.Clear();
    if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(&record, &stream, nullptr))
      return absl::UnavailableError("cannot read " + disk::Show(records));
    if (record.has_hard_state()) commit = record.hard_state().commit();
    if (record.mark().index() > stored) {
      return absl::DataLossError(absl::StrCat(
          "the store in ", disk::Show(job.Text("source-member")), " ends at entry ", stored,
          ", but the log begins at ", record.mark().index() + 1, ": use another member's files"));
    }
    if (!record.has_entry()) continue;
    const offlinepb::LogRecord::Entry& entry = record.entry();
    // The store is a snapshot that the log has yet to adopt.
    if (entry.index() == stored && entry.term() != replica.progress().applied_term) break;
    if (entry.index() <= stored) continue;
    const auto& members = replica.cluster().membership().members();
    if (entry.index() > commit &&
        std::ranges::count(members, false, &logpb::Member::is_learner) > 1) {
      if (job.Has("committed-only")) break;
      ++in_doubt;
    }
    const auto kind = entry.is_membership() ? ipc::EntryKind::kMembership : ipc::EntryKind::kNormal;
    RETURN_IF_ERROR(replica.Apply({entry.index(), entry.term(), kind}, entry.payload()));
  }
  if (in_doubt != 0) {
    offline::Warn(absl::StrCat("the log does not say whether its last ", in_doubt,
                               " entries were committed. They may be acknowledged writes, so they "
                               "are included; --committed-only leaves them out"));
  }
  return absl::OkStatus();
}

absl::Status LoadMember(offline::Job& job, Replica& replica) {
  const disk::Path member = job.Text("source-member");
  const disk::Path records = replica.dir() / "log-records";
  RETURN_IF_ERROR(CopyMember(job, replica, records));
  if (replica.progress().digest.diverged_at != 0)
    offline::Warn("this member's data differs from the majority's, so prefer another member's");
  RETURN_IF_ERROR(ReplayTail(job, records, replica));
  if (replica.progress().applied_index != 0) return absl::OkStatus();
  return absl::NotFoundError(disk::Show(member) + " holds no data: the member never joined");
}

}  // namespace

absl::Status CopyMember(offline::Job& job, Replica& replica, const disk::Path& records) {
  const disk::Path member = job.Text("source-member");
  Fd lock;
  RETURN_IF_ERROR(disk::Lock(member / disk::Path(disk::kMemberLockFile).filename(), lock));
  RETURN_IF_ERROR(offline::Run(
      "bulkhead-wal", "export", job.Text("source-wal"), {{"records", records}},
      {.on_progress = [](const offline::Progress& /*progress*/) {}, .on_warning = offline::Warn}));
  const disk::Path store = member / data_dir::kStoreDir;
  RETURN_IF_ERROR(CopyStore(job, store, replica.dir()));
  return Naming(store, replica.Load(replica.directory().Open()));
}

absl::Status LoadSource(offline::Job& job, Replica& replica) {
  return job.Has("archive") ? LoadArchive(job, replica) : LoadMember(job, replica);
}

}  // namespace bulkhead::applier
