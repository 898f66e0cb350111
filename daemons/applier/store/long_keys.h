#pragma once

#include <rocksdb/db.h>

#include <optional>
#include <string>
#include <string_view>

// How Database stores a row whose key is long. RocksDB keeps copies of keys in its indexes, in its
// list of files and in every manifest, so keys of a megabyte would take memory without limit.
//
// Such a row is stored under the key's first kKeyBytesMax bytes and a label, and its value begins
// with the rest of the key. The rows that share those first bytes are a group. Their labels are
// chosen to sort as their keys do, so a cursor meets them in order, and a key is found by bisecting
// the labels. Labels mean nothing outside one database.
namespace bulkhead::applier::long_keys {

inline constexpr size_t kKeyBytesMax = 4096;

// Of a key or of a stored key.
inline bool IsLong(std::string_view key) { return key.size() > kKeyBytesMax; }

// Where a long key lies among the stored keys of its group.
struct Place {
  // The stored key at which a search for the key, forwards or backwards, can begin.
  std::string AtOrAfter() const { return found ? *found : before + '\0'; }
  std::string AtOrBefore() const { return found.value_or(before); }

  std::optional<std::string> found;
  std::string value;  // If it was found.
  std::string
      before;  // Otherwise its neighbours. Where there is none, this is the first bytes alone,
  std::string after;  // and this is empty.
};

rocksdb::Status Locate(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table,
                       const rocksdb::Snapshot* snapshot, std::string_view key, Place& place);

// A new stored key between two neighbours, given as in Place.
std::string NewStoredKey(std::string_view before, std::string_view after);
std::string StoredValue(std::string_view key, std::string_view value);
// The reverse. Returns false if the row is malformed.
[[nodiscard]] bool ReadRow(std::string_view stored_key, std::string_view stored_value,
                           std::string& key, std::string_view& value);

}  // namespace bulkhead::applier::long_keys
