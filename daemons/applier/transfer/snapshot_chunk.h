#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/view.h"

// A snapshot between members is the store's rows, table by table, in chunks. Each chunk is
//
//   "BHSN", format version (4 bytes), log index (8), chunk number (8), whether it is the last (1),
//   rows: table (1), key and value (each after its length, a varint),
//   XXH3 of all the above (8).
//
// Fixed-size integers are big-endian. The rows are those of the format that the chunk names, which
// is 1 to and from a member of release 0.1.0.
namespace bulkhead::applier {

class ChunkWriter {
 public:
  explicit ChunkWriter(uint64_t index) : index_(index) {}

  bool finished() const { return finished_; }
  // `view` and `format` must be the same for every chunk. The chunk replaces what `chunk` held, and
  // reuses its memory.
  void Next(const View& view, uint32_t format, std::string& chunk);

 private:
  // Returns false if the chunk is full first.
  bool AppendRows(const View& view, uint32_t format, std::string& chunk);
  std::string_view InFormat1(const Database& database, ValueReader& values, std::string_view key,
                             std::string_view row);

  const uint64_t index_;
  uint64_t number_ = 0;
  bool finished_ = false;
  size_t table_ = 0;
  std::string next_key_;
  std::string key_;
  std::string row_;
};

// Adds a chunk's rows to `batch`, and returns their format. Fails if the chunk is damaged, or its
// header does not match `index`, `number` and `last`.
absl::StatusOr<uint32_t> ReadChunk(std::string_view chunk, uint64_t index, uint64_t number,
                                   bool last, Batch& batch);

}  // namespace bulkhead::applier
