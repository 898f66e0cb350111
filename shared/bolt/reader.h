#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/bolt/format.h"
#include "shared/disk/input_file.h"

namespace bulkhead::bolt {

// Reads a bbolt file whose buckets are not nested, and trusts none of it: damage is a DATA_LOSS
// error that names the file and the page. It holds one node for each level of a tree, and one bit
// for each page. bbolt has no checksum but those of its meta pages, so a changed value goes unseen.
class Reader {
 public:
  // The bytes last until it returns. An error ends the walk.
  using Visitor = absl::FunctionRef<absl::Status(std::string_view key, std::string_view value)>;
  using RowVisitor = absl::FunctionRef<absl::Status(const std::string& bucket, std::string_view key,
                                                    std::string_view value)>;

  static absl::StatusOr<Reader> Open(const std::string& path);

  const disk::InputFile& file() const { return file_; }
  // The database's size. The file may be longer.
  uint64_t bytes() const { return meta_.page_count * meta_.page_bytes; }
  uint64_t page_bytes() const { return meta_.page_bytes; }
  bool Has(std::string_view bucket) const { return buckets_.contains(bucket); }

  // In order of key. A bucket that does not exist has no rows.
  absl::Status ForEach(std::string_view bucket, Visitor visit) const;
  // Walks the whole bucket, so it is for small ones.
  absl::StatusOr<std::optional<std::string>> Find(std::string_view bucket,
                                                  std::string_view key) const;
  // Visits every bucket in order of name: once with an empty key, and then with each row. Also
  // checks that each page has exactly one use.
  absl::Status Check(RowVisitor visit) const;

 private:
  class Walk;

  Reader(disk::InputFile file, const Meta& meta) : file_(std::move(file)), meta_(meta) {}

  disk::InputFile file_;
  Meta meta_;
  std::map<std::string, std::string, std::less<>> buckets_;  // Their values in the root.
};

}  // namespace bulkhead::bolt
