#include "daemons/applier/offline/offline_export.h"

#include <absl/strings/escaping.h>

#include <fstream>

#include "daemons/applier/offline/sources.h"
#include "daemons/applier/transfer/backup.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/mvcc.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

// A replica purges nothing, so most of its rows may be compacted. This is about 100 MB.
constexpr size_t kListedMax = 1 << 22;

using Write = absl::FunctionRef<void(const Replica::State& state, std::ostream& out)>;

absl::Status Export(offline::Job& job, const disk::Path& output, Write write) {
  const disk::Path scratch = disk::Path(job.directory()) / "replica";
  RETURN_IF_ERROR(disk::MakeDir(scratch));
  Replica replica(scratch);
  RETURN_IF_ERROR(LoadSource(job, replica));
  const Replica::State state = replica.Result();
  offline::Tell("revision", state.progress.revision);
  std::ofstream file(output, std::ios::binary);
  write(state, file);
  file.close();
  return file ? absl::OkStatus() : ErrnoError("cannot write " + disk::Show(output));
}

void WriteDelimited(const std::string& message, std::ostream& out) {
  std::string size;
  wire::AppendVarint(size, message.size());
  out << size << message;
}

std::string BytesOf(const offline::Job& job, const char* name) {
  std::string bytes;
  CHECK(absl::Base64Unescape(job.Text(name), &bytes));
  return bytes;
}

}  // namespace

void WriteDatabase(offline::Job& job, const Replica::State& state, bool with_digest,
                   std::ostream& out) {
  const std::unique_ptr<ReadJob> backup = NewBackupJob(state.progress, kListedMax);
  etcdserverpb::SnapshotResponse part;
  uint64_t written = 0;
  for (bool last = false; !last && out;) {
    Budget budget = Budget::Background();
    const std::optional<Output> message = backup->Step(*state.view, budget);
    if (!message) continue;
    CHECK(ParseMessage(message->bytes, part));
    last = message->last;
    if (!last || with_digest) out << part.blob();
    written += part.blob().size();
    if (!last) job.Report("writing the snapshot", written, written + part.remaining_bytes());
  }
}

absl::Status ExportSnapshot(offline::Job& job, const disk::Path& output, bool with_history) {
  return Export(job, output, [&](Replica::State state, std::ostream& out) {
    if (!with_history) state.progress.compact_revision = state.progress.revision;
    WriteDatabase(job, state, /*with_digest=*/true, out);
  });
}

absl::Status ExportSnapshotCommand(offline::Job& job) {
  return ExportSnapshot(job, job.Text("output"), /*with_history=*/true);
}

absl::Status ExportKeysCommand(offline::Job& job) {
  const KeyRange range = KeyRange::WithPrefix(BytesOf(job, "prefix"));
  return Export(job, job.Text("output"), [&](const Replica::State& state, std::ostream& out) {
    ValueReader values(*state.view, /*sweeps=*/true);
    KeyCursor keys(*state.view, range, state.view->head(), /*descending=*/false,
                   Budget::Unlimited());
    for (std::string message; keys.Next(); message.clear()) {
      if (keys.record() == nullptr) continue;
      values.Load(*keys.record()).AppendKeyValue(message);
      WriteDelimited(message, out);
    }
  });
}

absl::Status ExportHistoryCommand(offline::Job& job) {
  const std::string key = BytesOf(job, "key");
  return Export(job, job.Text("output"), [&](const Replica::State& state, std::ostream& out) {
    ValueReader values(*state.view);
    for (ChangeCursor changes(*state.view, {}, state.progress.revision); changes.Next();) {
      const Change& change = changes.change();
      if (change.is_bump() || change.key != key) continue;
      std::string event;
      if (change.is_delete) {
        std::string deleted;
        AppendDeletedKeyValue(deleted, key, changes.position().revision);
        wire::AppendNumber(event, mvccpb::Event::kTypeFieldNumber, mvccpb::Event::DELETE);
        wire::AppendBytes(event, mvccpb::Event::kKvFieldNumber, deleted);
      } else {
        values.Load(change.record).AppendField(event, mvccpb::Event::kKvFieldNumber);
      }
      WriteDelimited(event, out);
    }
  });
}

}  // namespace bulkhead::applier
