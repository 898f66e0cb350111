#include "daemons/applier/compaction/hash.h"

#include "shared/base/wire.h"
#include "shared/etcd_files/checksums.h"
#include "shared/etcd_files/schema.h"

namespace bulkhead::applier {
namespace {

using etcd_files::ExtendCrc32c;

constexpr std::string_view kBucketName = "key";

// Fields of HashKVResponse. HashResponse has the first too.
constexpr uint32_t kHashField = 2;
constexpr uint32_t kCompactRevisionField = 3;
constexpr uint32_t kHashRevisionField = 4;

class HashKvJob : public ReadJob {
 public:
  HashKvJob(const Header& header, int64_t revision, int64_t compact_revision)
      : header_(header), hasher_(revision, compact_revision, /*for_compaction=*/false) {}

  std::optional<Output> Step(const View& view, Budget& budget) override {
    const std::optional<KvHash> hash = hasher_.Step(view, budget);
    if (!hash) return std::nullopt;
    Output output;
    header_.AppendTo(output.bytes);
    hash->AppendTo(output.bytes);
    return output;
  }

 private:
  const Header header_;
  KvHasher hasher_;
};

class HashJob : public ReadJob {
 public:
  HashJob(const Header& header, int64_t compact_revision)
      : header_(header), hasher_(header.revision, compact_revision, /*for_compaction=*/false) {}

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (!AddMeta(view, budget)) return std::nullopt;
    const std::optional<KvHash> keys = hasher_.Step(view, budget);
    if (!keys) return std::nullopt;
    std::string bytes;
    keys->AppendTo(bytes);
    Output output;
    header_.AppendTo(output.bytes);
    wire::AppendNumber(output.bytes, kHashField, ExtendCrc32c(crc_, bytes));
    return output;
  }

 private:
  bool AddMeta(const View& view, Budget& budget) {
    if (unread_.empty()) return true;
    TableCursor rows(view.database(), Table::kMeta, unread_, {.snapshot = view.snapshot()});
    for (rows.First(); rows.valid(); rows.Next()) {
      if (budget.exhausted()) {
        unread_.begin = rows.key();
        return false;
      }
      budget.SpendOnRow(rows.value().size());
      crc_ = ExtendCrc32c(ExtendCrc32c(crc_, rows.key()), rows.value());
    }
    unread_.begin = unread_.end;
    return true;
  }

  const Header header_;
  KvHasher hasher_;
  // Stop before the progress row, which differs between members. The rows after it follow from the
  // keys.
  KeyRange unread_{.end = MetaKey(MetaTag::kProgress)};
  uint32_t crc_ = 0;
};

}  // namespace

void KvHash::AppendTo(std::string& out) const {
  wire::AppendNumber(out, kHashField, hash);
  wire::AppendNumber(out, kCompactRevisionField, compact_revision);
  wire::AppendNumber(out, kHashRevisionField, revision);
}

uint32_t EmptyKvHash() { return ExtendCrc32c(0, kBucketName); }

void BeginEtcdRow(std::string& row, Position position, const Change& change) {
  row.clear();
  etcd_files::RevisionKey{position.revision, position.sub, change.is_delete}.AppendTo(row);
  if (change.is_delete) AppendDeletedKeyValue(row, change.key, 0);
}

KvHasher::KvHasher(int64_t revision, int64_t compact_revision, bool for_compaction)
    : revision_(revision), compact_revision_(compact_revision), without_replaced_(EmptyKvHash()) {
  // While compacting, etcd counts a key deleted in that very revision as existing. So some key
  // always exists, and `with_replaced_` is not needed.
  if (!for_compaction) with_replaced_ = without_replaced_;
}

std::optional<KvHash> KvHasher::Step(const View& view, Budget& budget) {
  ChangeCursor cursor(view, next_, revision_);
  Finder finder(view);
  while (cursor.Next()) {
    if (budget.exhausted()) return std::nullopt;
    Add(finder, cursor.position(), cursor.change());
    budget.SpendOnLookup(cursor.change().key.size() + finder.TakeBytesRead());
    next_ = cursor.position().Next();
  }
  return KvHash{with_replaced_.value_or(without_replaced_), compact_revision_, revision_};
}

void KvHasher::Add(Finder& finder, Position position, const Change& change) {
  const bool compacted = position.revision <= compact_revision_;
  bool replaced = false;
  BeginEtcdRow(row_, position, change);
  if (change.is_delete) {
    if (compacted) return;
  } else if (change.is_bump()) {
    with_replaced_.reset();
  } else {
    const Record& record = finder.FindPut(change.key, position);
    if (finder.replaced_in() <= compact_revision_) return;  // Not yet purged.
    record.AppendKeyValue(row_);
    replaced = finder.replaced_in() <= revision_;
    if (!replaced) with_replaced_.reset();
  }
  if (with_replaced_) with_replaced_ = ExtendCrc32c(*with_replaced_, row_);
  if (!compacted || !replaced) without_replaced_ = ExtendCrc32c(without_replaced_, row_);
}

std::unique_ptr<ReadJob> NewHashKvJob(const Header& header, int64_t revision,
                                      int64_t compact_revision) {
  return std::make_unique<HashKvJob>(header, revision, compact_revision);
}

std::unique_ptr<ReadJob> NewHashJob(const Header& header, int64_t compact_revision) {
  return std::make_unique<HashJob>(header, compact_revision);
}

}  // namespace bulkhead::applier
