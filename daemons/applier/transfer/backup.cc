#include "daemons/applier/transfer/backup.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>

#include "daemons/applier/etcd/bolt_writer.h"
#include "daemons/applier/store/coding.h"
#include "proto/etcd/lease_record.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/membership.pb.h"
#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/wire.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/members.h"
#include "shared/etcd_files/schema.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/slow.h"

namespace bulkhead::applier {
namespace {

namespace etcd = etcd_files;
using Response = etcdserverpb::SnapshotResponse;
using Rows = std::map<std::string, std::string, std::less<>>;

// Each blob waits for the client's credit and opens its cursors afresh, so small ones would be
// slow. One step's budget fills a blob of this size.
constexpr size_t kBlobBytes = 768 << 10;

const metrics::Histogram durations("etcd_disk_backend_snapshot_duration_seconds",
                                   "How long it took to send a client a whole snapshot.",
                                   metrics::Doubling(0.01, 17));

// Leaves `message` as it is if the row is absent.
void ReadMeta(const View& view, const std::string& key, google::protobuf::MessageLite& message) {
  std::string value;
  if (view.database().Get(Table::kMeta, key, view.snapshot(), value)) {
    view.database().Verify(ParseMessage(value, message), Table::kMeta);
  }
}

// The etcd release whose snapshot we imitate. The formats of 3.5 to 3.7 differ only in this.
std::string StorageVersion(const View& view) {
  if (const auto mode = ReadMembers(view).etcd_mode) return EtcdVersionOf(mode->minor());
  logpb::ClusterVersion version;
  ReadMeta(view, MetaKey(MetaTag::kVersion), version);
  return EtcdClusterVersion(/*downgraded=*/!version.downgrade_target().empty());
}

Rows AlarmRows(const View& view) {
  Rows rows;
  TableCursor alarms(view.database(), Table::kMeta, KeyRange::WithPrefix(MetaKey(MetaTag::kAlarm)),
                     {.snapshot = view.snapshot()});
  for (alarms.First(); alarms.valid(); alarms.Next()) {
    Decoder key(alarms.key().substr(1));
    etcdserverpb::AlarmMember alarm;
    alarm.set_memberid(key.BigEndian());
    alarm.set_alarm(static_cast<etcdserverpb::AlarmType>(key.BigEndian(sizeof(uint32_t))));
    view.database().Verify(key.ok() && alarm.alarm() != etcdserverpb::NONE, Table::kMeta);
    rows[alarm.SerializeAsString()];
  }
  return rows;
}

// Writes the whole store once, in steps. Equal views give equal pages.
class Pass {
 public:
  // A pass that only `measures` writes zeros in place of large values, which it need not read.
  Pass(const Progress& progress, std::string& out, bool measures, size_t listed_max)
      : progress_(progress),
        out_(out),
        writer_(out),
        measures_(measures),
        replacements_(progress.compact_revision, progress.compact_revision, listed_max) {}

  // Stops when the budget is spent or `out` holds a blob. Returns the layout once it has finished.
  std::optional<BoltWriter::Layout> Step(const View& view, Budget& budget) {
    for (; list_ < kLists.size(); ++list_) {
      if (!WriteList(view, budget, kLists[list_].tag)) return std::nullopt;
      writer_.EndBucket(kLists[list_].bucket);
      next_name_.clear();
    }
    if (!WriteHistory(view, budget)) return std::nullopt;
    writer_.EndBucket(etcd::kKeyBucket);
    WriteSmallBuckets(view);
    return writer_.Finish();
  }

 private:
  // Rows that both stores keep under the same names, and that may be many.
  struct List {
    MetaTag tag;
    std::string_view bucket;
  };
  static constexpr std::array<List, 3> kLists = {{{MetaTag::kRole, etcd::kRoleBucket},
                                                  {MetaTag::kUser, etcd::kUserBucket},
                                                  {MetaTag::kLease, etcd::kLeaseBucket}}};

  bool MustPause(const Budget& budget) const {
    return budget.exhausted() || out_.size() >= kBlobBytes;
  }

  bool WriteList(const View& view, Budget& budget, MetaTag tag) {
    KeyRange range = KeyRange::WithPrefix(MetaKey(tag));
    range.begin += next_name_;
    TableCursor rows(view.database(), Table::kMeta, std::move(range),
                     {.snapshot = view.snapshot(), .fill_cache = false});
    for (rows.First(); rows.valid(); rows.Next()) {
      const std::string_view name = rows.key().substr(1);
      if (MustPause(budget)) {
        next_name_ = name;
        return false;
      }
      budget.SpendOnRow(rows.value().size());
      view.database().Verify(!name.empty(), Table::kMeta);
      if (tag != MetaTag::kLease) {
        writer_.Add(name, rows.value());
        continue;
      }
      Lease lease;
      view.database().Verify(lease.Decode(rows.value()), Table::kMeta);
      leasepb::Lease record;
      record.set_id(static_cast<int64_t>(Decoder(name).BigEndian()));
      record.set_ttl(lease.ttl);
      record.set_remainingttl(lease.remaining_ttl);
      writer_.Add(name, record.SerializeAsString());
    }
    return true;
  }

  // Leaves out what has been compacted but not yet purged.
  bool WriteHistory(const View& view, Budget& budget) {
    if (!replacements_.Prepare(view, budget)) return false;
    ChangeCursor cursor(view, next_change_, progress_.revision);
    Finder finder(view);
    ValueReader values(view, /*sweeps=*/true);
    std::string key;
    std::string value;
    while (cursor.Next()) {
      if (MustPause(budget)) return false;
      const Position position = cursor.position();
      const Change& change = cursor.change();
      bool kept = true;
      value.clear();
      if (change.is_delete) {
        kept = position.revision >= progress_.compact_revision;
        AppendDeletedKeyValue(value, change.key, 0);
      } else if (!change.is_bump()) {
        kept = position.revision > progress_.compact_revision ||
               replacements_.ReplacedIn(finder, change.key, position) > progress_.compact_revision;
        if (kept && measures_) value.resize(change.record.KeyValueSize());
        if (kept && !measures_) values.Load(change.record).AppendKeyValue(value);
      }
      key.clear();
      etcd::RevisionKey{position.revision, position.sub, change.is_delete}.AppendTo(key);
      if (kept) writer_.Add(key, value);
      budget.SpendOnRow(change.key.size() + value.size());
      if (const size_t bytes = finder.TakeBytesRead()) budget.SpendOnLookup(bytes);
      values.Charge(budget);
      next_change_ = position.Next();
    }
    return true;
  }

  void WriteSmallBuckets(const View& view) {
    const auto write = [&](std::string_view bucket, const Rows& rows) {
      for (const auto& [key, value] : rows) writer_.Add(key, value);
      writer_.EndBucket(bucket);
    };
    const auto row = [](std::string_view key, std::string value) {
      return Rows::value_type(key, std::move(value));
    };
    write(etcd::kAlarmBucket, AlarmRows(view));

    logpb::AuthState auth;
    auth.set_revision(etcd::kFirstAuthRevision);
    ReadMeta(view, MetaKey(MetaTag::kAuth), auth);
    write(etcd::kAuthBucket, {row(etcd::kAuthEnabledKey, std::string(1, auth.enabled() ? 1 : 0)),
                              row(etcd::kAuthRevisionKey, etcd::EncodeInteger(auth.revision()))});

    const etcd::Members members = ReadMembers(view);
    Rows current;
    Rows removed;
    for (const auto& [id, member] : members.current) current[log::Hex(id)] = member.ToJson();
    for (const uint64_t id : members.removed) removed[log::Hex(id)] = "removed";
    write(etcd::kMemberBucket, current);
    write(etcd::kRemovedMemberBucket, removed);

    const std::string version = StorageVersion(view);
    write(etcd::kClusterBucket, {row(etcd::kClusterVersionKey, version)});
    Rows meta = {row(etcd::kConfStateKey, members.ConfStateJson()),
                 row(etcd::kConsistentIndexKey, etcd::EncodeInteger(progress_.applied_index)),
                 row(etcd::kTermKey, etcd::EncodeInteger(progress_.applied_term)),
                 row(etcd::kStorageVersionKey, version)};
    if (version == EtcdVersionOf(5)) meta.erase(std::string(etcd::kStorageVersionKey));
    if (progress_.compact_revision >= 0) {
      const std::string mark = etcd::RevisionKey{progress_.compact_revision}.Encode();
      meta.insert(row(etcd::kScheduledCompactionKey, mark));
      meta.insert(row(etcd::kFinishedCompactionKey, mark));
    }
    write(etcd::kMetaBucket, meta);
  }

  const Progress& progress_;
  const std::string& out_;
  BoltWriter writer_;
  const bool measures_;
  Replacements replacements_;
  size_t list_ = 0;
  std::string next_name_;
  Position next_change_;
};

class BackupJob : public ReadJob {
 public:
  BackupJob(const Progress& progress, size_t listed_max)
      : progress_(progress), listed_max_(listed_max) {
    pass_.emplace(progress_, pages_, /*measures=*/true, listed_max_);
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (budget.is_inline()) return std::nullopt;  // Writes are waiting for this thread.
    if (!layout_ && !Measure(view, budget)) return std::nullopt;
    if (remaining_ == 0) {
      durations.Observe(stopwatch_.Elapsed());
      return Message(digest_.Finish(), /*last=*/true);
    }
    if (pass_ && pages_.size() < kBlobBytes) {
      pages_.reserve(2 * kBlobBytes);  // Growing by steps would leave holes in the heap.
      if (const auto layout = pass_->Step(view, budget)) {
        CHECK(layout == layout_);
        pass_.reset();
      } else if (pages_.size() < kBlobBytes) {
        return std::nullopt;
      }
    }
    const std::string_view blob = std::string_view(pages_).substr(0, kBlobBytes);
    digest_.Add(blob);
    remaining_ -= blob.size();
    Output output = Message(blob, /*last=*/false);
    pages_ = pages_.substr(blob.size());  // Not erase: a stalled client must not pin the capacity.
    return output;
  }

 private:
  bool Measure(const View& view, Budget& budget) {
    while (!layout_) {
      if (budget.exhausted()) return false;
      layout_ = pass_->Step(view, budget);
      pages_.clear();
    }
    version_ = StorageVersion(view);
    remaining_ = layout_->file_bytes();
    pages_ = BoltWriter::Head(*layout_);
    pass_.emplace(progress_, pages_, /*measures=*/false, listed_max_);
    return true;
  }

  Output Message(std::string_view blob, bool last) const {
    Output output{.kind = last ? ipc::Result::kResponse : ipc::Result::kMessage, .last = last};
    wire::AppendNumber(output.bytes, Response::kRemainingBytesFieldNumber, remaining_);
    wire::AppendBytes(output.bytes, Response::kVersionFieldNumber, version_);
    wire::AppendBytes(output.bytes, Response::kBlobFieldNumber, blob);
    return output;
  }

  const Progress progress_;
  const size_t listed_max_;
  const metrics::Stopwatch stopwatch_;
  std::string pages_;  // Written and not yet sent.
  std::optional<Pass> pass_;
  std::optional<BoltWriter::Layout> layout_;
  uint64_t remaining_ = 0;
  std::string version_;
  etcd::Sha256 digest_;
};

}  // namespace

etcd::Members ReadMembers(const View& view) {
  logpb::Membership membership;
  ReadMeta(view, MetaKey(MetaTag::kMembership), membership);
  etcd::Members members = etcd::Members::From(membership);
  for (auto& [id, member] : members.current) {
    membershippb::Attributes published;
    published.set_name(member.name);
    ReadMeta(view, MetaKey(MetaTag::kAttributes, id), published);
    member.name = published.name();
    member.client_urls.assign(published.client_urls().begin(), published.client_urls().end());
  }
  return members;
}

std::unique_ptr<ReadJob> NewBackupJob(const Progress& progress, size_t listed_max) {
  return std::make_unique<BackupJob>(progress, listed_max);
}

}  // namespace bulkhead::applier
