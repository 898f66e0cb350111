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

// Covers the value through the record's CRC.
uint64_t Fingerprint(const Record& record) {
  const auto bits = [](int64_t number) { return static_cast<uint64_t>(number); };
  return HashNumbers(HashBytes(0, record.key),
                     {bits(record.create_revision), bits(record.mod_revision), record.sub,
                      bits(record.version), bits(record.lease), record.value_size, record.crc});
}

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

// While compacting, etcd counts a key deleted in that very revision as existing, so some key always
// does.
KvHasher::KvHasher(int64_t revision, int64_t compact_revision, bool for_compaction,
                   size_t replaced_max)
    : revision_(revision),
      compact_revision_(compact_revision),
      replacements_(compact_revision, revision, replaced_max),
      for_compaction_(for_compaction) {}

std::optional<KvHash> KvHasher::Step(const View& view, Budget& budget) {
  if (!ReadIndex(view, budget) || !replacements_.Prepare(view, budget)) return std::nullopt;
  some_key_exists_ |= replacements_.saw_bump();
  ChangeCursor cursor(view, next_, revision_);
  Finder finder(view);
  ValueReader values(view, /*sweeps=*/true);
  while (cursor.Next()) {
    if (budget.exhausted()) return std::nullopt;
    const Change& change = cursor.change();
    Add(finder, values, cursor.position(), change);
    budget.SpendOnRow(change.key.size() + change.record.value.size());
    if (const size_t bytes = finder.TakeBytesRead()) budget.SpendOnLookup(bytes);
    values.Charge(budget);
    next_ = cursor.position().Next();
  }
  const auto damage = static_cast<uint32_t>(imbalance_ == 0 ? 0 : imbalance_ | 1);
  return KvHash{crc_ ^ damage, compact_revision_, revision_,
                compact_revision_ > 0 && !some_key_exists_};
}

bool KvHasher::ReadIndex(const View& view, Budget& budget) {
  while (index_table_ != Table::kChanges) {
    TableCursor rows(view.database(), index_table_, {.begin = next_index_row_},
                     {.snapshot = view.snapshot(), .fill_cache = false});
    for (rows.First(); rows.valid(); rows.Next()) {
      if (budget.exhausted()) {
        next_index_row_ = rows.key();
        return false;
      }
      budget.SpendOnRow(rows.key().size() + rows.value().size());
      AddIndexRow(view, rows.key(), rows.value());
    }
    next_index_row_.clear();
    index_table_ = index_table_ == Table::kLatest ? Table::kOlder : Table::kChanges;
  }
  return true;
}

void KvHasher::AddIndexRow(const View& view, std::string_view row_key, std::string_view row) {
  std::string_view key = row_key;
  Position replaced_at{Finder::kNever, 0};
  if (index_table_ == Table::kOlder) {
    view.database().Verify(DecodeOlderKey(row_key, row_, replaced_at), index_table_);
    key = row_;
  }
  Record record;
  view.database().Verify(record.Decode(key, row), index_table_);
  if (record.mod_revision > revision_) return;
  some_key_exists_ |= replaced_at.revision > revision_;
  if (!record.value.empty()) record.crc = record.ComputeCrc();  // It has a copy of its own.
  imbalance_ += Fingerprint(record);
}

void KvHasher::Add(Finder& finder, ValueReader& values, Position position, const Change& change) {
  if (change.is_delete && position.revision <= compact_revision_) return;
  if (change.is_put()) imbalance_ -= Fingerprint(change.record);
  if (change.is_put() && IsLeftOut(finder, position, change)) return;
  row_.clear();
  etcd_files::RevisionKey{position.revision, position.sub, change.is_delete}.AppendTo(row_);
  if (change.is_delete) AppendDeletedKeyValue(row_, change.key, 0);
  if (change.is_put()) values.Load(change.record).AppendKeyValue(row_);
  crc_ = ExtendCrc32c(crc_, row_);
}

bool KvHasher::IsLeftOut(Finder& finder, Position position, const Change& change) {
  if (position.revision > compact_revision_) return false;
  const int64_t replaced_in = replacements_.ReplacedIn(finder, change.key, position);
  // The first of these is compacted, but not yet purged.
  return replaced_in <= compact_revision_ ||
         ((some_key_exists_ || for_compaction_) && replaced_in <= revision_);
}

std::unique_ptr<ReadJob> NewHashKvJob(const Header& header, int64_t revision,
                                      int64_t compact_revision) {
  return std::make_unique<HashKvJob>(header, revision, compact_revision);
}

std::unique_ptr<ReadJob> NewHashJob(const Header& header, int64_t compact_revision) {
  return std::make_unique<HashJob>(header, compact_revision);
}

}  // namespace bulkhead::applier
