#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shared/bolt/format.h"

namespace bulkhead::applier {

// Builds a bbolt file from sorted rows, in order of offset, holding one node for each level.
//
// A file is Head(layout) and then what the writer appended. The layout is known only at the end, so
// to stream a file, write its rows twice and throw the first output away.
class BoltWriter {
 public:
  static constexpr uint64_t kPageBytes = 4096;

  struct Layout {
    bool operator==(const Layout&) const = default;
    uint64_t file_bytes() const { return page_count * kPageBytes; }

    uint64_t root = 0;
    uint64_t page_count = 0;
  };

  static std::string Head(const Layout& layout);

  // Appends pages to `out`, from which the caller may remove bytes between calls.
  explicit BoltWriter(std::string& out) : out_(&out) {}

  // Keys must not be empty, and must ascend within a bucket.
  void Add(std::string_view key, std::string_view value) { AddTo(0, key, value, 0); }
  // Makes the rows since the last call a bucket. Names may come in any order.
  void EndBucket(std::string_view name) { buckets_[std::string(name)] = EndTree(); }
  Layout Finish();

 private:
  // The two meta pages and an empty freelist.
  static constexpr uint64_t kHeadPages = bolt::kMetaPages + 1;

  struct Element {
    uint32_t key_bytes;
    uint32_t value_bytes;
    uint64_t child_or_flags;
  };

  struct Node {
    uint64_t bytes() const {
      return sizeof(bolt::PageHeader) + elements.size() * bolt::kElementBytes + data.size();
    }

    std::vector<Element> elements;
    std::string data;
  };

  void AddTo(size_t level, std::string_view key, std::string_view value, uint64_t child_or_flags);
  // Writes the level's first `count` elements as a node, and gives that to the level above.
  void Emit(size_t level, size_t count);
  uint64_t WriteNode(size_t level, size_t count);
  uint64_t EndTree();

  std::string* out_;
  uint64_t next_page_ = kHeadPages;
  std::deque<Node> levels_{1};  // Leaves first.
  std::map<std::string, uint64_t> buckets_;
};

}  // namespace bulkhead::applier
