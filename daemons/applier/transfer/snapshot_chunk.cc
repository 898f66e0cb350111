#include "daemons/applier/transfer/snapshot_chunk.h"

#include <xxhash.h>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/format1.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

constexpr std::string_view kMagic = "BHSN";
constexpr size_t kChunkBytes = 1 << 20;
constexpr size_t kChecksumSize = 8;

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void AppendSized(std::string& out, std::string_view bytes) {
  wire::AppendVarint(out, bytes.size());
  out.append(bytes);
}

size_t TableCountOf(uint64_t format) {
  return format == format1::kVersion ? format1::kTableCount : kTableCount;
}

}  // namespace

void ChunkWriter::Next(const View& view, uint32_t format, std::string& chunk) {
  chunk = kMagic;
  AppendBigEndian(chunk, format, sizeof format);
  AppendBigEndian(chunk, index_);
  AppendBigEndian(chunk, number_++);
  const size_t last_flag = chunk.size();
  chunk.push_back(0);
  for (; table_ < TableCountOf(format) && AppendRows(view, format, chunk); ++table_)
    next_key_.clear();
  if (table_ == TableCountOf(format)) {
    chunk[last_flag] = 1;
    finished_ = true;
  }
  AppendBigEndian(chunk, Checksum(chunk));
}

bool ChunkWriter::AppendRows(const View& view, uint32_t format, std::string& chunk) {
  ValueReader values(view, /*sweeps=*/true);
  TableCursor rows(view.database(), static_cast<Table>(table_), {.begin = next_key_},
                   {.snapshot = view.snapshot(), .fill_cache = false});
  for (rows.First(); rows.valid(); rows.Next()) {
    if (chunk.size() >= kChunkBytes) {
      next_key_ = rows.key();
      return false;
    }
    chunk.push_back(static_cast<char>(table_));
    AppendSized(chunk, rows.key());
    AppendSized(chunk, format == format1::kVersion
                           ? InFormat1(view.database(), values, rows.key(), rows.value())
                           : rows.value());
  }
  return true;
}

std::string_view ChunkWriter::InFormat1(const Database& database, ValueReader& values,
                                        std::string_view key, std::string_view row) {
  const auto table = static_cast<Table>(table_);
  if (table == Table::kMeta) return row;
  row_.clear();
  if (table == Table::kChanges) {
    Change change;
    database.Verify(change.Decode(row), table);
    format1::EncodeChange(change, row_);
    return row_;
  }
  Position replaced_at;
  database.Verify(table == Table::kLatest || DecodeOlderKey(key, key_, replaced_at), table);
  Record record;
  database.Verify(record.Decode(table == Table::kLatest ? key : key_, row), table);
  format1::EncodeRecord(values.Load(record), row_);
  return row_;
}

absl::StatusOr<uint32_t> ReadChunk(std::string_view chunk, uint64_t index, uint64_t number,
                                   bool last, Batch& batch) {
  const std::string name = "snapshot chunk " + std::to_string(number);
  const size_t body_size = chunk.size() - std::min(chunk.size(), kChecksumSize);
  Decoder body(chunk.substr(0, body_size));
  if (body.Bytes(kMagic.size()) != kMagic)
    return absl::DataLossError(name + " is not a snapshot's");
  const auto version = static_cast<uint32_t>(body.BigEndian(sizeof kFormatVersion));
  if (version < format1::kVersion || version > kFormatVersion) {
    return absl::FailedPreconditionError(name + " has format " + std::to_string(version) +
                                         ", and this release reads up to " +
                                         std::to_string(kFormatVersion));
  }
  if (Decoder(chunk.substr(body_size)).BigEndian() != Checksum(chunk.substr(0, body_size))) {
    return absl::DataLossError(name + " fails its checksum");
  }
  if (body.BigEndian() != index || body.BigEndian() != number || (body.BigEndian(1) != 0) != last) {
    return absl::DataLossError(name + " is out of place");
  }
  while (!body.empty()) {
    const uint64_t table = body.BigEndian(1);
    const std::string_view key = body.Sized();
    const std::string_view value = body.Sized();
    if (!body.ok() || table >= TableCountOf(version))
      return absl::DataLossError(name + " is malformed");
    batch.Put(static_cast<Table>(table), key, value);
  }
  return version;
}

}  // namespace bulkhead::applier
