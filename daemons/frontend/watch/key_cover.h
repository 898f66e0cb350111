#pragma once

#include <absl/container/btree_map.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace bulkhead::frontend {

// A few ranges that contain all the ranges added. It is exact for up to kRangesMax ranges of short
// keys. Beyond that it also covers keys between them, so that its size stays bounded.
class KeyCover {
 public:
  static constexpr size_t kRangesMax = 1024;
  static constexpr size_t kKeyBytesMax = 256;

  // Takes a request's key and range_end. Returns whether the cover has grown.
  bool Add(std::string_view key, std::string_view range_end);
  // The end of each range, or "" for no bound, by its beginning. The ranges are disjoint.
  const auto& ranges() const { return ranges_; }

 private:
  void Coarsen();

  absl::btree_map<std::string, std::string> ranges_;
};

}  // namespace bulkhead::frontend
