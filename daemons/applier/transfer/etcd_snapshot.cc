#include "daemons/applier/transfer/etcd_snapshot.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "daemons/applier/etcd/snap_file.h"
#include "daemons/applier/transfer/backup.h"
#include "daemons/applier/transfer/import.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {
namespace {

constexpr int kStepsPerChunk = 64;

}  // namespace

EtcdChunkWriter::EtcdChunkWriter(const Progress& progress)
    : progress_(progress), backup_(NewBackupJob(progress)) {}

void EtcdChunkWriter::Next(const View& view, std::string& chunk) {
  chunk = std::exchange(held_, {});
  for (int step = 0; step < kStepsPerChunk && chunk.empty() && !finished_; ++step) {
    Budget budget = Budget::Background();
    const std::optional<Output> output = backup_->Step(view, budget);
    if (!output) continue;
    etcdserverpb::SnapshotResponse part;
    CHECK(ParseMessage(output->bytes, part));
    finished_ = output->last;  // That is the SHA-256, which members do not send.
    if (!finished_) chunk = std::move(*part.mutable_blob());
  }
  if (chunk.empty() || std::exchange(has_begun_, true)) return;
  const etcdfilepb::RaftSnapshot description =
      DescribeSnapshot(progress_.applied_index, progress_.applied_term, ReadMembers(view));
  held_ =
      std::exchange(chunk, std::string(ipc::kEtcdSnapshotTag) + description.SerializeAsString());
}

absl::Status EtcdChunkReader::Add(std::string_view chunk) {
  if (file_.valid()) return WriteWhole(file_.get(), chunk);
  if (!ParseMessage(chunk.substr(ipc::kEtcdSnapshotTag.size()), description_))
    return absl::DataLossError("the description of etcd's snapshot is malformed");
  std::string path = directory_ + "/incoming-XXXXXX";
  file_ = Fd(mkostemp(path.data(), O_CLOEXEC));
  return file_.valid() && unlink(path.c_str()) == 0 ? absl::OkStatus()
                                                    : ErrnoError("cannot create " + path);
}

absl::Status EtcdChunkReader::ImportInto(Database& database) const {
  const auto source = bolt::Reader::Open(absl::StrCat("/proc/self/fd/", file_.get()));
  RETURN_IF_ERROR(source.status());
  auto summary = etcd_files::Summary::Read(*source);
  RETURN_IF_ERROR(summary.status());
  if (summary->index > description_.metadata().index())
    return absl::DataLossError("etcd's database is ahead of the snapshot that it came with");
  summary->index = description_.metadata().index();
  summary->term = description_.metadata().term();
  if (mode_.minor() == 5) {
    std::optional<V2Store> v2 = V2Store::Parse(description_.v2_store_json());
    if (!v2) return absl::DataLossError("the members in etcd's snapshot are malformed");
    for (auto& [id, member] : v2->members.current) {
      member.name = summary->members.current[id].name;
      member.client_urls = summary->members.current[id].client_urls;
    }
    summary->members = std::move(v2->members);
  }
  if (!summary->members.HasVoter()) return absl::DataLossError("etcd's snapshot has no members");
  summary->members.etcd_mode = mode_;
  RestoredClusterId unused;
  return Import(*source, *summary, Bump(), database, unused,
                [](uint64_t /*done*/, uint64_t /*total*/) {});
}

}  // namespace bulkhead::applier
