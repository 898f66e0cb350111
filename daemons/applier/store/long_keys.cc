#include "daemons/applier/store/long_keys.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "daemons/applier/store/coding.h"
#include "shared/base/key_range.h"

namespace bulkhead::applier::long_keys {
namespace {

// A label is a fraction, written in digits of 64 bits. Its last digit is never 0, so there is
// always room between two labels.
constexpr size_t kDigitBytes = 8;

uint64_t DigitOf(std::string_view stored_key, size_t offset) {
  return offset < stored_key.size() ? Decoder(stored_key.substr(offset)).BigEndian() : 0;
}

// `choose` picks a digit strictly between two that differ by 2 or more.
template <typename Choose>
std::string Between(std::string_view before, std::string_view after, const Choose& choose) {
  std::string result(before.substr(0, kKeyBytesMax));
  for (bool bounded = !after.empty();;) {
    const uint64_t low = DigitOf(before, result.size());
    const uint64_t high = bounded ? DigitOf(after, result.size()) : UINT64_MAX;
    const bool has_room = high - low >= 2;
    AppendBigEndian(result, has_room ? choose(low, high) : low);
    if (has_room) return result;
    bounded &= low == high;
  }
}

uint64_t Middle(uint64_t low, uint64_t high) { return low + (high - low) / 2; }

}  // namespace

rocksdb::Status Locate(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table,
                       const rocksdb::Snapshot* snapshot, std::string_view key, Place& place) {
  place = {.before = std::string(key.substr(0, kKeyBytesMax))};
  const KeyRange group{place.before + '\0', KeyRange::WithPrefix(place.before).end};
  const rocksdb::Slice lower_bound = group.begin;
  const rocksdb::Slice upper_bound = group.end;
  rocksdb::ReadOptions options;
  options.snapshot = snapshot;
  options.iterate_lower_bound = &lower_bound;
  if (!group.end.empty()) options.iterate_upper_bound = &upper_bound;
  const std::unique_ptr<rocksdb::Iterator> rows(db.NewIterator(options, table));

  bool malformed = false;
  // Narrows the place by the row that the iterator is on. Returns whether to go on looking.
  const auto narrow = [&] {
    if (!rows->Valid()) return false;
    const std::string_view stored_key = rows->key().ToStringView();
    if (stored_key == place.before || stored_key == place.after) return false;
    Decoder row(rows->value().ToStringView());
    const int order = row.Sized().compare(key.substr(kKeyBytesMax));
    malformed = !row.ok();
    if (order == 0) {
      place.found = stored_key;
      place.value = row.rest();
    } else {
      (order < 0 ? place.before : place.after) = stored_key;
    }
    return order != 0 && !malformed;
  };
  // The ends come first, since keys are often written in order.
  rows->SeekToLast();
  bool goes_on = narrow() && !place.after.empty();
  if (goes_on) {
    rows->Seek(lower_bound);
    goes_on = narrow() && IsLong(place.before);
  }
  while (goes_on) {
    const std::string middle = Between(place.before, place.after, Middle);
    rows->Seek(middle);
    if (rows->Valid() && rows->key() == place.after) rows->SeekForPrev(middle);
    goes_on = narrow();
  }
  return malformed ? rocksdb::Status::Corruption("a row with a long key is malformed")
                   : rows->status();
}

// It takes a short step from one neighbour rather than half the gap, which leaves room for a run of
// ascending keys, such as the versions of one key, or for descending keys at the front of a group.
std::string NewStoredKey(std::string_view before, std::string_view after) {
  return Between(before, after, [&](uint64_t low, uint64_t high) {
    const uint64_t step = uint64_t{1} << ((std::bit_width(high - low) - 1) / 2);
    if (IsLong(before)) return low + step;
    return after.empty() ? Middle(low, high) : high - step;
  });
}

std::string StoredValue(std::string_view key, std::string_view value) {
  std::string stored;
  wire::AppendVarint(stored, key.size() - kKeyBytesMax);
  return stored.append(key.substr(kKeyBytesMax)).append(value);
}

bool ReadRow(std::string_view stored_key, std::string_view stored_value, std::string& key,
             std::string_view& value) {
  Decoder row(stored_value);
  key.assign(stored_key.substr(0, kKeyBytesMax)).append(row.Sized());
  value = row.rest();
  return row.ok() && IsLong(key) && (stored_key.size() - kKeyBytesMax) % kDigitBytes == 0;
}

}  // namespace bulkhead::applier::long_keys
