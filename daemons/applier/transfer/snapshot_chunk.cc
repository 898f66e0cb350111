#include "daemons/applier/transfer/snapshot_chunk.h"

#include <xxhash.h>

#include "daemons/applier/store/coding.h"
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

}  // namespace

std::string ChunkWriter::Next() {
  std::string chunk(kMagic);
  AppendBigEndian(chunk, kFormatVersion, sizeof kFormatVersion);
  AppendBigEndian(chunk, index_);
  AppendBigEndian(chunk, number_++);
  const size_t last_flag = chunk.size();
  chunk.push_back(0);
  for (; !finished() && AppendRows(chunk); ++table_) next_key_.clear();
  if (finished()) {
    chunk[last_flag] = 1;
    view_.reset();
  }
  AppendBigEndian(chunk, Checksum(chunk));
  return chunk;
}

bool ChunkWriter::AppendRows(std::string& chunk) {
  TableCursor rows(view_->database(), static_cast<Table>(table_), {.begin = next_key_},
                   {.snapshot = view_->snapshot(), .fill_cache = false});
  for (rows.First(); rows.valid(); rows.Next()) {
    if (chunk.size() >= kChunkBytes) {
      next_key_ = rows.key();
      return false;
    }
    chunk.push_back(static_cast<char>(table_));
    AppendSized(chunk, rows.key());
    AppendSized(chunk, rows.value());
  }
  return true;
}

absl::Status ReadChunk(std::string_view chunk, uint64_t index, uint64_t number, bool last,
                       Batch& batch) {
  const std::string name = "snapshot chunk " + std::to_string(number);
  const size_t body_size = chunk.size() - std::min(chunk.size(), kChecksumSize);
  Decoder body(chunk.substr(0, body_size));
  if (body.Bytes(kMagic.size()) != kMagic)
    return absl::DataLossError(name + " is not a snapshot's");
  if (const uint64_t version = body.BigEndian(sizeof kFormatVersion); version != kFormatVersion) {
    return absl::FailedPreconditionError(name + " has format " + std::to_string(version) +
                                         ", and this release reads " +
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
    if (!body.ok() || table >= kTableCount) return absl::DataLossError(name + " is malformed");
    batch.Put(static_cast<Table>(table), key, value);
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
