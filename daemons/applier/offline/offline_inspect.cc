#include "daemons/applier/offline/offline_inspect.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <iostream>

#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/state/state_machine.h"
#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/store_directory.h"
#include "proto/etcd/auth_types.pb.h"
#include "shared/base/log.h"
#include "shared/data_dir/layout.h"
#include "shared/dump/describe.h"

namespace bulkhead::applier {
namespace {

// Defers each `done` until FinishOne, because the compactor does not expect it from within Run.
class QueueingHost : public OfflineHost {
 public:
  void Run(Lane /*lane*/, std::function<void()> work, std::function<void()> done) override {
    work();
    finished_.push_back(std::move(done));
  }

  void FinishOne() {
    if (finished_.empty()) return;
    const std::function<void()> done = std::move(finished_.front());
    finished_.pop_front();
    done();
  }

 private:
  std::deque<std::function<void()>> finished_;
};

std::string StorePath(const offline::Job& job) {
  return disk::Path(job.directory()) / data_dir::kMemberDir / data_dir::kStoreDir;
}

// Loading parses every row of the meta table. Any failure ends the command.
struct StoppedStore {
  StoppedStore(const offline::Job& job, DatabaseOptions::Access access) {
    if (!disk::Exists(StorePath(job))) {
      offline::Fail(absl::NotFoundError(disk::Show(job.directory()) + " holds no Bulkhead store"));
    }
    auto database = StoreDirectory(host, {.access = access}, StorePath(job)).Open();
    if (!database.ok()) offline::Fail(database.status());
    state.Load(*std::move(database));
    if (const absl::Status status = state.version().CheckRunnable(); !status.ok()) {
      offline::Fail(status);
    }
  }

  QueueingHost host;
  StateMachine state{host, /*sort_bytes_max=*/0};
  Store& store = state.store();
};

// A row of the index must describe a put of the history.
void VerifyIndexRow(const View& view, const Record& record, Table table) {
  ValueReader history(view);
  const Record& put = history.Load(history.ReadPut(record.position()));
  view.database().Verify(put.ComputeCrc() == put.crc,
                         put.is_large() ? Table::kValues : Table::kChanges);
  Record whole = record;
  if (!whole.has_value()) whole.value = put.value;
  view.database().Verify(whole.has_value() && whole.ComputeCrc() == put.crc && whole.crc == put.crc,
                         table);
}

// Half an entry may follow the store's revision. That is sound, and its rows are checked too.
uint64_t VerifyLatest(Store& store, offline::Job& job) {
  const View view = store.Read();
  const Database& database = view.database();
  std::string key;
  std::string value;
  uint64_t checked = 0;
  TableCursor rows(database, Table::kLatest, {}, {.fill_cache = false});
  for (rows.First(); rows.valid(); rows.Next()) {
    Record record;
    database.Verify(record.Decode(rows.key(), rows.value()), Table::kLatest);
    VerifyIndexRow(view, record, Table::kLatest);
    if (record.lease != 0) {
      key = MetaKey(MetaTag::kLeaseKey, record.lease).append(record.key);
      database.Verify(database.Get(Table::kMeta, key, nullptr, value), Table::kMeta);
    }
    job.Report("checking keys", ++checked, store.progress().keys);
  }
  uint64_t keys = 0;
  KeyCursor cursor(view, {}, store.now(), /*descending=*/false, Budget::Unlimited());
  while (cursor.Next()) keys += cursor.record() != nullptr ? 1 : 0;
  database.Verify(keys == store.progress().keys, Table::kLatest);
  return keys;
}

void VerifyOlder(const View& view) {
  std::string key;
  TableCursor rows(view.database(), Table::kOlder, {}, {.fill_cache = false});
  for (rows.First(); rows.valid(); rows.Next()) {
    Position replaced_at;
    Record record;
    view.database().Verify(DecodeOlderKey(rows.key(), key, replaced_at) &&
                               record.Decode(key, rows.value()) && record.position() < replaced_at,
                           Table::kOlder);
    VerifyIndexRow(view, record, Table::kOlder);
  }
}

// Each put of the history must be in the index.
void VerifyChanges(const View& view, int64_t revision) {
  Finder finder(view);
  for (ChangeCursor cursor(view, {}, revision); cursor.Next();) {
    if (cursor.change().is_put()) finder.ReplacedIn(cursor.change().key, cursor.position());
  }
}

KvHash Hash(Store& store, int64_t revision) {
  KvHasher hasher(revision, store.progress().compact_revision, /*for_compaction=*/false);
  Budget budget = Budget::Unlimited();
  return hasher.Step(store.Read(), budget).value_or(KvHash{});
}

std::string Quote(std::string_view bytes) { return '"' + absl::CEscape(ToAbsl(bytes)) + '"'; }

void PrintRecord(const char* kind, const Record& record, bool with_values) {
  std::string bytes;
  record.AppendKeyValue(bytes);
  std::cout << kind << ": " << dump::Describe(bytes, mvccpb::KeyValue(), with_values) << '\n';
}

void PrintMeta(StoppedStore& stopped) {
  const Progress& progress = stopped.store.progress();
  std::cout << "progress: applied " << progress.applied_index << " term " << progress.applied_term
            << " revision " << progress.revision << " compacted " << progress.compact_revision
            << " keys " << progress.keys << '\n';
  const auto print = [&]<typename Row>(const char* kind, MetaTag tag, const Row& /*type*/) {
    stopped.store.ForEachMeta(MetaKey(tag), [&](std::string_view /*key*/, std::string_view row) {
      std::cout << kind << ": " << dump::Describe(row, Row(), /*with_values=*/false) << '\n';
      return true;
    });
  };
  print("version", MetaTag::kVersion, logpb::ClusterVersion());
  print("membership", MetaTag::kMembership, logpb::Membership());
  print("published", MetaTag::kAttributes, membershippb::Attributes());
  print("auth", MetaTag::kAuth, logpb::AuthState());
  print("user", MetaTag::kUser, authpb::User());
  print("role", MetaTag::kRole, authpb::Role());
  etcdserverpb::StatusResponse status;
  stopped.state.cluster().DescribeAlarms(status);
  for (const std::string& alarm : status.errors()) std::cout << "alarm: " << alarm << '\n';
  stopped.store.ForEachMeta(
      MetaKey(MetaTag::kLease), [](std::string_view id, std::string_view row) {
        Lease lease;
        if (!lease.Decode(row)) return false;
        std::cout << "lease: " << log::Hex(Decoder(id).BigEndian()) << " ttl " << lease.ttl << '\n';
        return true;
      });
}

void PrintHistory(const View& view, int64_t revision, const KeyRange& keys, bool with_values) {
  ValueReader values(view);
  for (ChangeCursor cursor(view, {}, revision); cursor.Next();) {
    const Change& change = cursor.change();
    if (change.is_bump() || !keys.Contains(change.key)) continue;
    if (change.is_delete) {
      std::cout << "delete: key: " << Quote(change.key)
                << " mod_revision: " << cursor.position().revision << '\n';
    } else {
      PrintRecord("put", values.Load(change.record), with_values);
    }
  }
}

}  // namespace

absl::Status VerifyCommand(offline::Job& job) {
  StoppedStore stopped(job, DatabaseOptions::Access::kReadOnly);
  const Progress& progress = stopped.store.progress();
  offline::Tell("keys", VerifyLatest(stopped.store, job));
  VerifyOlder(stopped.store.Read());
  VerifyChanges(stopped.store.Read(), progress.revision);
  offline::Tell("applied-index", progress.applied_index);
  offline::Tell("revision", progress.revision);
  offline::Tell("compact-revision", progress.compact_revision);
  return absl::OkStatus();
}

absl::Status HashKvCommand(offline::Job& job) {
  StoppedStore stopped(job, DatabaseOptions::Access::kReadOnly);
  const auto revision = static_cast<int64_t>(job.Number("revision"));
  RETURN_IF_ERROR(stopped.state.kv().CheckReadable(revision));
  const KvHash hash = Hash(stopped.store, revision == 0 ? stopped.store.revision() : revision);
  offline::Tell("hash", hash.hash);
  offline::Tell("revision", hash.revision);
  offline::Tell("compact-revision", hash.compact_revision);
  return absl::OkStatus();
}

absl::Status DefragCommand(offline::Job& job) {
  if (struct stat info{}; stat(StorePath(job).c_str(), &info) == 0 && info.st_uid != geteuid()) {
    return absl::PermissionDeniedError(absl::StrCat(
        "run this as the store's owner, user ", info.st_uid, ", who could not read our new files"));
  }
  StoppedStore stopped(job, DatabaseOptions::Access::kWritable);
  Compactor compactor(stopped.host, stopped.store);
  bool done = !compactor.AfterReclaim([&done] { done = true; });
  while (!done) {
    compactor.Purge();
    compactor.OnTurnEnd();
    stopped.host.FinishOne();
  }
  return stopped.store.database()->Flush();
}

absl::Status DumpCommand(offline::Job& job) {
  StoppedStore stopped(job, DatabaseOptions::Access::kReadOnly);
  if (!job.Has("prefix")) PrintMeta(stopped);
  const KeyRange keys = job.Has("prefix") ? KeyRange::WithPrefix(job.Text("prefix")) : KeyRange{};
  const View view = stopped.store.Read();
  if (job.Has("history")) {
    PrintHistory(view, stopped.store.revision(), keys, job.Has("values"));
    return absl::OkStatus();
  }
  ValueReader values(view);
  KeyCursor cursor(view, keys, stopped.store.now(), /*descending=*/false, Budget::Unlimited());
  while (cursor.Next()) {
    if (cursor.record() != nullptr)
      PrintRecord("key", values.Load(*cursor.record()), job.Has("values"));
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
