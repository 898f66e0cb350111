#pragma once

#include <string>
#include <string_view>

#include "daemons/applier/store/format.h"

// The rows of format 1, which release 0.1.0 stores and sends in snapshots. It has no table of
// values. Instead, each row of Table::kLatest and Table::kOlder holds its whole record, and a
// change holds none. Row keys, and all of Table::kMeta, are as in format 2.
namespace bulkhead::applier::format1 {

inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kTableCount = 4;

// A record is its `sub`, and then its mvccpb.KeyValue less the key. `record` must have its value.
void EncodeRecord(const Record& record, std::string& out);
[[nodiscard]] bool DecodeRecord(std::string_view key, std::string_view bytes, Record& record);

void EncodeChange(const Change& change, std::string& out);
// Leaves out what format 1 lacks: `replaced_is_large`, and all of a put's record but its CRC.
[[nodiscard]] bool DecodeChange(std::string_view bytes, Change& change);

}  // namespace bulkhead::applier::format1
