#pragma once

#include <array>
#include <optional>

#include "daemons/applier/store/key_count_index.h"
#include "daemons/applier/store/view.h"

namespace bulkhead::applier {

// Counts the keys that a range had at position `at`, in steps. It starts from the key-count index,
// whose counts are as of the later position `counted_at`. It reads only the buckets at the ends of
// the range, and undoes the changes between the two positions.
class RangeCount {
 public:
  RangeCount(const KeyRange& range, Position at, KeyCountIndex::Cover cover, Position counted_at);

  // Returns false if the budget ran out first.
  bool Step(const View& view, Budget& budget);
  // Call it once Step has returned true. Nothing if there were more changes to undo than keys, so
  // that the caller had better count the keys themselves.
  std::optional<int64_t> count() const {
    return changes_left_ < 0 ? std::nullopt : std::optional(keys_);
  }

 private:
  struct Part {
    std::optional<KeyRange> unread;  // Until it has been counted.
    int64_t keys = 0;
    int64_t rows = 0;  // Includes keys that existed only at other positions.
  };
  // A bucket that an end of the range cuts in two. Both parts are read in turn until either is
  // finished. The bucket's total then gives the other, so the work is bounded by the shorter part.
  struct End {
    KeyCountIndex::Bucket bucket;
    Part inside;
    Part outside;
  };

  // Reads a few more keys.
  void Advance(Part& part, const View& view, Budget& budget) const;
  void AddEnd(const End& end);

  const Position at_;
  const Position counted_at_;
  std::array<End, 2> ends_;
  size_t ends_counted_ = 0;
  KeyRange whole_buckets_;  // The span whose count comes from the index.
  Position next_change_;
  int64_t keys_;
  int64_t changes_left_;
};

}  // namespace bulkhead::applier
