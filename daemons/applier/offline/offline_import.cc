#include "daemons/applier/offline/offline_import.h"

#include <google/protobuf/util/delimited_message_util.h>

#include <fstream>
#include <future>

#include "daemons/applier/etcd/conversion.h"
#include "daemons/applier/offline/adopted_tail.h"
#include "daemons/applier/offline/offline_export.h"
#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/store/store_directory.h"
#include "daemons/applier/transfer/import.h"
#include "proto/bulkhead/peer.pb.h"
#include "shared/base/check.h"

namespace bulkhead::applier {
namespace {

namespace etcd = etcd_files;

constexpr size_t kMemtableBytes = 32 << 20;

etcd::ProgressFn Reporter(offline::Job& job, const char* stage) {
  return [&job, stage](uint64_t done, uint64_t total) { job.Report(stage, done, total); };
}

// `convert` writes the log, and says what the store is to be made of. `approve` has the last word
// before the store gets its name.
template <typename Convert>
absl::Status Build(offline::Job& job, Bump bump, const Convert& convert,
                   absl::FunctionRef<absl::Status()> approve = absl::OkStatus) {
  const std::string& path = job.Text("records");
  std::ofstream records(path, std::ios::binary);
  const auto check = [&] {
    return records ? absl::OkStatus() : ErrnoError("cannot write " + path);
  };
  const auto write = [&](const offlinepb::LogRecord& record) {
    google::protobuf::util::SerializeDelimitedToOstream(record, &records);
    return check();
  };
  // The identity is the log's last record. It is held back until after the import, on which a
  // restored cluster's id depends.
  peerpb::Identity identity;
  const absl::StatusOr<ImportSource> source = convert([&](const offlinepb::LogRecord& record) {
    if (!record.has_identity()) return write(record);
    CHECK(identity.ParseFromString(record.identity()));
    return absl::OkStatus();
  });
  RETURN_IF_ERROR(source.status());
  records.flush();
  RETURN_IF_ERROR(check());
  for (const std::string& warning : source->warnings) offline::Warn(warning);

  OfflineHost host;
  StoreDirectory directory(host, {.memtable_bytes = kMemtableBytes}, job.Text("store"));
  const uint64_t generation = directory.NextGeneration();
  RestoredClusterId restored_id;
  {
    const auto database = directory.Stage(generation);
    RETURN_IF_ERROR(database.status());
    RETURN_IF_ERROR(Import(source->database, source->summary, bump, **database, restored_id,
                           Reporter(job, "importing the database")));
    RETURN_IF_ERROR(CheckAdoptedTail(host, *database, path));
    RETURN_IF_ERROR((*database)->Flush());
  }
  RETURN_IF_ERROR(approve());
  if (source->is_restored) identity.set_cluster_id(restored_id.Finish(identity.cluster_id()));
  offlinepb::LogRecord last;
  last.set_identity(identity.SerializeAsString());
  RETURN_IF_ERROR(write(last));
  records.close();
  RETURN_IF_ERROR(check());
  return directory.Activate(generation).status();
}

}  // namespace

absl::Status RestoreCommand(offline::Job& job) {
  NewCluster cluster{job.Number("cluster-id"), job.Number("member-id"), {}};
  for (const std::string& text : job.All("member")) {
    const std::optional<etcd::Member> member = etcd::Member::FromJson(text);
    if (!member) return absl::InvalidArgumentError("a member's name or URL is not UTF-8");
    cluster.members.current.emplace(member->id, *member);
  }
  // Any other source becomes a snapshot first.
  const bool is_exported = !job.Has("file");
  const std::string path = is_exported ? job.directory() + "/exported.db" : job.Text("file");
  // A restore that raises the revision also compacts there.
  if (is_exported)
    RETURN_IF_ERROR(ExportSnapshot(job, path, /*with_history=*/job.Number("bump-revision") == 0));
  const bool checks_digest = !is_exported && !job.Has("skip-hash-check");
  // A file that does not open gets that error, which says more than a wrong digest would.
  const auto database = bolt::Reader::Open(path);
  // The digest is checked beside the import, which is safe on any input.
  const std::shared_future<absl::Status> digest = std::async(std::launch::async, [&] {
    if (!checks_digest || !database.ok()) return absl::OkStatus();
    return etcd::CheckDigest(database->file(), [](uint64_t /*done*/, uint64_t /*total*/) {});
  });
  if (database.ok() && !etcd::HasDigest(database->file().size())) RETURN_IF_ERROR(digest.get());
  absl::Status built = Build(
      job, {job.Number("bump-revision"), job.Has("bump-by-clock")},
      [&](const LogSink& log) { return ConvertSnapshot(path, cluster, log); },
      [&] { return digest.get(); });
  RETURN_IF_ERROR(digest.get());
  if (is_exported) built.Update(disk::RemoveTree(path));
  return built;
}

absl::Status AdoptCommand(offline::Job& job) {
  const StoppedMember member{
      .snap_dir = job.Text("snap-dir"),
      .wal_dir = job.Text("wal-dir"),
      .peer_urls = job.All("peer-url"),
      .rules = {.lease_ttl_min = static_cast<int64_t>(job.Number("lease-ttl-min")),
                .learners_max = job.Number("max-learners")},
      .catchup_entries = job.Number("catchup-entries"),
      .drop_v2_keys = job.Has("drop-v2-keys"),
      .peers_minor = static_cast<uint32_t>(job.Number("peers-minor")),
      .has_finished_peers = job.Has("finished-peers")};
  return Build(job, Bump(), [&](const LogSink& log) {
    return ConvertMember(member, log, Reporter(job, "reading the log"));
  });
}

}  // namespace bulkhead::applier
