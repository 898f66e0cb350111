#pragma once

#include <absl/status/status.h>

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
// Fixed-size integers are big-endian.
namespace bulkhead::applier {

class ChunkWriter {
 public:
  ChunkWriter(std::shared_ptr<const View> view, uint64_t index)
      : view_(std::move(view)), index_(index) {}

  bool finished() const { return table_ == kTableCount; }
  // Lets go of the view with the last chunk.
  std::string Next();

 private:
  // Returns false if the chunk is full first.
  bool AppendRows(std::string& chunk);

  std::shared_ptr<const View> view_;
  const uint64_t index_;
  uint64_t number_ = 0;
  size_t table_ = 0;
  std::string next_key_;
};

// Adds a chunk's rows to `batch`. Fails if the chunk is damaged, or its header does not match
// `index`, `number` and `last`.
absl::Status ReadChunk(std::string_view chunk, uint64_t index, uint64_t number, bool last,
                       Batch& batch);

}  // namespace bulkhead::applier
