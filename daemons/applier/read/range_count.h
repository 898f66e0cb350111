#pragma once

#include <array>
#include <optional>

#include "daemons/applier/store/key_count_index.h"
#include "daemons/applier/store/view.h"

namespace bulkhead::applier {

// Counts the keys that a range had at one position, in steps, from what the key-count index says of
// a later one. It reads only the ends of the range, and the changes between the two positions.
class RangeCount {
 public:
  RangeCount(const KeyRange& range, Position at, KeyCountIndex::Cover cover, Position counted_at);

  // Returns false if the budget ran out first.
  bool Step(const View& view, Budget& budget);
  // Once Step has returned true. Nothing if there are more changes to read than keys.
  std::optional<int64_t> count() const {
    return changes_left_ < 0 ? std::nullopt : std::optional(keys_);
  }

 private:
  struct Part {
    std::optional<KeyRange> unread;  // Until it has been counted.
    int64_t keys = 0;
    int64_t rows = 0;  // Those of keys that existed only at other times too.
  };
  // A bucket that the range cuts in two. Whichever part proves shorter tells us the other.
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
  KeyRange whole_buckets_;  // The buckets that are counted whole.
  Position next_change_;
  int64_t keys_;
  int64_t changes_left_;
};

}  // namespace bulkhead::applier
