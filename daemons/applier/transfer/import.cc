#include "daemons/applier/transfer/import.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <string>

#include "daemons/applier/store/change_writer.h"
#include "proto/etcd/auth_types.pb.h"
#include "proto/etcd/lease_record.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/membership.pb.h"
#include "proto/etcd/mvcc.pb.h"
#include "shared/api/parse.h"
#include "shared/etcd_files/schema.h"

namespace bulkhead::applier {
namespace {

namespace etcd = etcd_files;
using Bytes = std::string_view;

constexpr size_t kBatchBytes = 1 << 20;
// Leaves room to count on without overflow.
constexpr int64_t kRevisionMax = int64_t{1} << 62;

class Importer {
 public:
  Importer(const bolt::Reader& source, Database& database, RestoredClusterId& id,
           const etcd::ProgressFn& report)
      : source_(source), database_(database), id_(id), report_(report), batch_(database) {}

  absl::Status Run(const etcd::Summary& summary, Bump bump) {
    if (summary.compact_revision > kRevisionMax) {
      return etcd::DamagedRow(source_, etcd::kMetaBucket, etcd::kScheduledCompactionKey);
    }
    RETURN_IF_ERROR(Copy(etcd::kLeaseBucket, &Importer::AddLease));
    RETURN_IF_ERROR(Copy(etcd::kKeyBucket, &Importer::AddChange));
    RETURN_IF_ERROR(Copy(etcd::kUserBucket, &Importer::AddNamed<authpb::User, MetaTag::kUser>));
    RETURN_IF_ERROR(Copy(etcd::kRoleBucket, &Importer::AddNamed<authpb::Role, MetaTag::kRole>));
    RETURN_IF_ERROR(Copy(etcd::kAlarmBucket, &Importer::AddAlarm));
    AddAuthState(summary);
    AddMembers(summary.members);
    RETURN_IF_ERROR(AddProgress(summary, bump));
    id_.AddNumber(progress_.revision);
    id_.AddNumber(progress_.compact_revision);
    id_.AddNumber(progress_.provisional_revision);
    id_.AddNumber(summary.auth_enabled ? 1 : 0);
    id_.AddNumber(std::max(summary.auth_revision, etcd::kFirstAuthRevision));
    RETURN_IF_ERROR(Write());
    report_(source_.bytes(), source_.bytes());
    return absl::OkStatus();
  }

 private:
  // `add` says whether the row made sense.
  absl::Status Copy(Bytes bucket, bool (Importer::*add)(Bytes, Bytes)) {
    return source_.ForEach(bucket, [&](Bytes key, Bytes value) {
      if (!(this->*add)(key, value)) return etcd::DamagedRow(source_, bucket, key);
      id_.AddRow(bucket, key, value);
      bytes_read_ += key.size() + value.size();
      if (batch_.bytes() < kBatchBytes) return absl::OkStatus();
      report_(bytes_read_, source_.bytes());
      return Write();
    });
  }

  absl::Status Write() {
    RETURN_IF_ERROR(database_.Write(batch_));
    batch_.Clear();
    unwritten_.clear();
    return absl::OkStatus();
  }

  // An imported lease has grant_index 0, as does a lease granted by an adopted log entry. So
  // members agree, although some find a lease in etcd's database and others in its log.
  bool AddLease(Bytes key, Bytes value) {
    leasepb::Lease theirs;
    if (!ParseMessage(value, theirs) || theirs.id() == 0 ||
        key != etcd::EncodeInteger(theirs.id()) || theirs.ttl() < 0 ||
        theirs.ttl() > kLeaseTtlMax) {
      return false;
    }
    const Lease lease{theirs.ttl(), std::clamp<int64_t>(theirs.remainingttl(), 0, theirs.ttl())};
    batch_.Put(Table::kMeta, MetaKey(MetaTag::kLease, theirs.id()), lease.Encode());
    progress_.logical_bytes += kLeaseBytes;
    return true;
  }

  bool AddChange(Bytes key, Bytes value) {
    const std::optional<etcd::RevisionKey> at = etcd::RevisionKey::Decode(key);
    if (!at || at->revision == 0 || at->revision > kRevisionMax || at->sub >= UINT32_MAX) {
      return false;
    }
    const Position position{at->revision, static_cast<uint32_t>(at->sub)};
    if (position <= last_) return false;
    last_ = position;
    if (value.empty() && !at->is_delete) {
      bump_ = position;
      return true;
    }
    if (!ParseMessage(value, kv_) || kv_.key().empty()) return false;
    if (!at->is_delete && kv_.mod_revision() != position.revision) return false;

    Record record{.key = kv_.key(),
                  .create_revision = kv_.create_revision(),
                  .mod_revision = position.revision,
                  .sub = position.sub,
                  .version = kv_.version(),
                  .value = kv_.value(),
                  .lease = kv_.lease()};
    record.Seal();
    const Record* previous = FindLatest(record.key);
    writer_.Write(batch_, position, record.key, at->is_delete ? nullptr : &record, previous);
    progress_.keys += (at->is_delete ? 0 : 1) - (previous != nullptr ? 1 : 0);
    progress_.logical_bytes +=
        at->is_delete ? kChangeBytes + record.key.size() : record.LogicalBytes();
    std::string& row = unwritten_[kv_.key()];
    row.clear();
    if (!at->is_delete) record.Encode(row, /*with_value=*/false);
    return true;
  }

  const Record* FindLatest(Bytes key) {
    if (const auto row = unwritten_.find(ToAbsl(key)); row != unwritten_.end()) {
      found_bytes_.swap(row->second);
    } else if (!database_.Get(Table::kLatest, key, nullptr, found_bytes_)) {
      return nullptr;
    }
    if (found_bytes_.empty()) return nullptr;
    database_.Verify(found_.Decode(key, found_bytes_), Table::kLatest);
    return &found_;
  }

  template <typename Message, MetaTag kTag>
  bool AddNamed(Bytes name, Bytes value) {
    Message message;
    if (!ParseMessage(value, message) || message.name() != name) return false;
    batch_.Put(Table::kMeta, MetaKey(kTag).append(name), message.SerializeAsString());
    return true;
  }

  bool AddAlarm(Bytes key, Bytes /*value*/) {
    etcdserverpb::AlarmMember alarm;
    if (!ParseMessage(key, alarm)) return false;
    const std::string row = AlarmRowKey(alarm.memberid(), alarm.alarm());
    if (alarm.alarm() != etcdserverpb::NONE) batch_.Put(Table::kMeta, row, {});
    return true;
  }

  void AddAuthState(const etcd::Summary& summary) {
    if (!summary.auth_enabled && summary.auth_revision <= etcd::kFirstAuthRevision) return;
    logpb::AuthState state;
    state.set_enabled(summary.auth_enabled);
    state.set_revision(std::max(summary.auth_revision, etcd::kFirstAuthRevision));
    batch_.Put(Table::kMeta, MetaKey(MetaTag::kAuth), state.SerializeAsString());
  }

  void AddMembers(const etcd::Members& members) {
    if (members.current.empty()) return;
    batch_.Put(Table::kMeta, MetaKey(MetaTag::kMembership),
               members.ToMembership().SerializeAsString());
    for (const auto& [id, member] : members.current) {
      if (member.name.empty()) continue;
      membershippb::Attributes attributes;
      attributes.set_name(member.name);
      for (const std::string& url : member.client_urls) attributes.add_client_urls(url);
      batch_.Put(Table::kMeta, MetaKey(MetaTag::kAttributes, id), attributes.SerializeAsString());
    }
  }

  absl::Status AddProgress(const etcd::Summary& summary, Bump bump) {
    progress_.applied_index = summary.index;
    progress_.applied_term = summary.term;
    progress_.etcd_minor = summary.cluster_minor;
    progress_.compact_revision = summary.compact_revision;
    progress_.revision = std::max({progress_.revision, last_.revision, summary.compact_revision});
    if (bump.amount > static_cast<uint64_t>(kRevisionMax - progress_.revision)) {
      return absl::InvalidArgumentError("--bump-revision is too large");
    }
    if (bump.amount > 0) {
      // etcd counts from its last row. We do too, unless the revision would then not rise.
      const auto amount = static_cast<int64_t>(bump.amount);
      const bool rises = last_.revision + amount > progress_.revision;
      progress_.revision = (rises ? last_.revision : progress_.revision) + amount;
      if (bump.by_clock) progress_.provisional_revision = progress_.revision;
      progress_.compact_revision = progress_.revision;
      bump_ = Position{progress_.revision, 0};
    }
    if (bump_) writer_.PutChange(batch_, *bump_, {});
    std::string value;
    progress_.Encode(value);
    batch_.Put(Table::kMeta, MetaKey(MetaTag::kProgress), value);
    return absl::OkStatus();
  }

  const bolt::Reader& source_;
  Database& database_;
  RestoredClusterId& id_;
  const etcd::ProgressFn& report_;
  Batch batch_;
  Progress progress_;
  uint64_t bytes_read_ = 0;
  // The batch's rows of Table::kLatest; an empty value is a deletion.
  absl::flat_hash_map<std::string, std::string> unwritten_;
  Position last_;
  std::optional<Position> bump_;  // Only the last is kept, since a bump also compacts.
  mvccpb::KeyValue kv_;
  ChangeWriter writer_;
  Record found_;
  std::string found_bytes_;
};

}  // namespace

absl::Status Import(const bolt::Reader& source, const etcd::Summary& summary, Bump bump,
                    Database& database, RestoredClusterId& id, const etcd::ProgressFn& report) {
  return Importer(source, database, id, report).Run(summary, bump);
}

}  // namespace bulkhead::applier
