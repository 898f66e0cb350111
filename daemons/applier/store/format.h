#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/applier/store/running_digest.h"
#include "shared/base/key_range.h"

// What the store keeps, and how it is encoded. Snapshots carry the same bytes.
namespace bulkhead::applier {

// Raised when an older release could misread a store or a snapshot.
inline constexpr uint32_t kFormatVersion = 2;

// Every record is written once, in revision order: in kChanges, with its value in kValues if that
// is large. kLatest and kOlder are the index by key.
enum class Table : uint8_t {
  // See MetaTag.
  kMeta,
  // Key -> its current Record, with a copy of the value if that is small. Deleted keys have no row,
  // so a list is a plain scan.
  kLatest,
  // Escaped key, Position of the change that replaced or deleted the record -> that Record, without
  // its value. Rows never change, so compaction cannot race a write.
  kOlder,
  // Position -> Change.
  kChanges,
  // Position of a put -> its value, if that is large.
  kValues,
};
inline constexpr size_t kTableCount = 5;

// A larger value is "large". Looking a value up costs about as much as scanning past several small
// ones, so small values stay where lists find them, and large values stay out of the way of counts,
// deletions and scans of the history.
inline constexpr size_t kSmallValueBytesMax = 512;

// The first byte of a key in Table::kMeta. Ids are big-endian.
enum class MetaTag : char {
  kAuth = 'A',        // -> logpb.AuthState. Absent until the first change.
  kRole = 'R',        // Name -> authpb.Role.
  kToken = 'T',       // Index of its login -> logpb.Token.
  kUser = 'U',        // Name -> authpb.User.
  kVersion = 'V',     // -> logpb.ClusterVersion. Absent until it is decided.
  kAlarm = 'a',       // Member id, alarm type -> nothing.
  kAttributes = 'b',  // Member id -> membershippb.Attributes.
  kLease = 'l',       // Lease id -> Lease.
  kMembership = 'm',  // -> logpb.Membership.
  kProgress = 'p',    // -> Progress.
  kLeaseKey = 't',    // Lease id, key -> nothing.
  kKeyCount = 'u',    // A bucket's first key -> its count. See KeyCountIndex.
};

std::string MetaKey(MetaTag tag);
std::string MetaKey(MetaTag tag, uint64_t id);
std::string AlarmRowKey(uint64_t member_id, int type);

// A change's place in history. A read at a position sees the changes strictly before it.
struct Position {
  static Position After(int64_t revision) { return {revision + 1, 0}; }
  Position Next() const { return {revision, sub + 1}; }
  auto operator<=>(const Position&) const = default;

  int64_t revision = 0;
  uint32_t sub = 0;  // Counts the changes of one revision.
};

void AppendPosition(std::string& out, Position position);
std::optional<Position> DecodePosition(std::string_view bytes);

// One version of a key, pointing into bytes that it does not own. It may lack its value, which a
// ValueReader then supplies.
struct Record {
  // Sets `value_size` and `crc` from the other fields.
  void Seal();
  // The stored form leaves out the key.
  void Encode(std::string& out, bool with_value) const;
  [[nodiscard]] bool Decode(std::string_view its_key, std::string_view bytes);

  Position position() const { return {mod_revision, sub}; }
  bool has_value() const { return value.size() == value_size; }
  bool is_large() const { return value_size > kSmallValueBytesMax; }
  uint64_t LogicalBytes() const;
  size_t KeyValueSize() const;

  // These need the value. They give the mvccpb.KeyValue: whole, as a field of another message, less
  // its key, and as its CRC-32C.
  void AppendKeyValue(std::string& out) const;
  void AppendField(std::string& out, uint32_t field) const;
  void AppendBody(std::string& out) const;
  uint32_t ComputeCrc() const;

  // As a range of keys only shows it: with an empty value, and with or without its lease.
  Record KeyOnly(bool keep_lease) const;

  std::string_view key;
  int64_t create_revision = 0;
  int64_t mod_revision = 0;
  uint32_t sub = 0;
  int64_t version = 0;
  std::string_view value;
  int64_t lease = 0;
  uint32_t value_size = 0;
  uint32_t crc = 0;  // As computed when it was written.
};

// Appends the mvccpb.KeyValue of a deletion. A revision of 0 is left out.
void AppendDeletedKeyValue(std::string& out, std::string_view key, int64_t revision);

// One row of Table::kChanges: a put, a deletion or a bump.
struct Change {
  void Encode(std::string& out) const;
  [[nodiscard]] bool Decode(std::string_view bytes);
  // A bump marks the revision to which a restore jumped, and has neither key nor record. etcd keeps
  // an empty row there, which counts in its hash.
  bool is_bump() const { return key.empty(); }
  bool is_put() const { return !is_delete && !is_bump(); }
  // The effect on the number of live keys: 1, 0 or -1.
  int KeysAdded() const { return (is_put() ? 1 : 0) - (replaced.revision != 0 ? 1 : 0); }

  std::string_view key;
  bool is_delete = false;
  // The position and logical size of the record that this change replaced. The revision is 0 if
  // there was none. With these, a purge need not read the record.
  Position replaced;
  uint64_t replaced_bytes = 0;
  bool replaced_is_large =
      false;      // It may be set for a small value, but never clear for a large one.
  Record record;  // What a put wrote. It lacks its value if that is large.
};

// What the quota counts, beyond keys and values.
inline constexpr uint64_t kEmptyStoreBytes = 4096;
inline constexpr uint64_t kChangeBytes = 32;
inline constexpr uint64_t kLeaseBytes = 64;

// Appends the prefix that all of a key's rows in Table::kOlder share. Prefixes sort as their keys
// do, and none begins with another.
void AppendOlderPrefix(std::string& out, std::string_view key);
// Appends the whole key of a row of Table::kOlder.
void AppendOlderKey(std::string& out, std::string_view key, Position replaced_at);
[[nodiscard]] bool DecodeOlderKey(std::string_view bytes, std::string& key, Position& replaced_at);

inline constexpr int64_t kLeaseTtlMax = 9'000'000'000;

struct Lease {
  std::string Encode() const;
  [[nodiscard]] bool Decode(std::string_view bytes);

  int64_t ttl = 0;
  int64_t remaining_ttl = 0;  // From the last checkpoint, or 0.
  uint64_t grant_index = 0;   // 0 for a restored or adopted lease.
};

// How far this member has got in purging, which deletes the rows that a compaction made unreadable.
// Each pass purges up to one compaction revision.
struct PurgeProgress {
  bool operator==(const PurgeProgress&) const = default;

  int64_t finished = -1;  // The compaction revision of the last whole pass.
  int64_t target = -1;    // That of the current pass; `finished` if none runs.
  Position next;
};

// Written in every batch that ends between entries, so that it always describes the data beside it.
struct Progress {
  void Encode(std::string& out) const;
  [[nodiscard]] bool Decode(std::string_view bytes);

  uint64_t applied_index = 0;
  uint64_t applied_term = 0;
  int64_t revision = 1;
  int64_t compact_revision = -1;
  uint64_t logical_bytes = kEmptyStoreBytes;
  PurgeProgress purge;
  uint64_t keys = 0;  // The number of live keys.
  // The revision at which the KeyCountIndex was saved, or 0.
  int64_t key_counts_revision = 0;
  RunningDigest digest;
  // The last index that release 0.1.0 applied to this store. That release could issue a token on
  // some members only, so tokens from entries up to here are "untrusted".
  uint64_t untrusted_logins_up_to = 0;
  uint32_t etcd_minor = 0;  // Of the cluster whose database was imported, if that is known.
  // Nonzero from a restore until Store::SettleRestoredRevision: the revision that the restore chose
  // as a placeholder.
  int64_t provisional_revision = 0;
};

}  // namespace bulkhead::applier
