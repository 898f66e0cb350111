#pragma once

#include <absl/container/btree_map.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/format.h"

namespace bulkhead::applier {

inline constexpr int64_t kBucketKeys = 4096;

// Divides the key space into consecutive ranges, called buckets, and counts the live keys in each.
// Counting a long range then has to read only the buckets at its two ends. Each member chooses its
// own buckets, which no response reveals.
//
// The counts are saved only now and then, as of Progress::key_counts_revision. Load replays the
// changes made since.
class KeyCountIndex {
 public:
  struct Bucket {
    KeyRange range;
    int64_t keys = 0;
  };
  // The buckets in which a range begins and ends, and the buckets between them, summed.
  struct Cover {
    Bucket first;
    Bucket middle;
    Bucket last;
  };

  explicit KeyCountIndex(int64_t bucket_keys_max) : bucket_keys_max_(bucket_keys_max) {}

  void Load(const std::shared_ptr<Database>& database, const Progress& progress);
  // Call it for every change. `keys` is Change::KeysAdded.
  void OnChange(std::string_view key, int keys);
  // Call it between entries, for each batch. Saves the counts if they are due, or if the purge is
  // about to take the changes that loading would need.
  void Save(Batch& batch, Progress& progress);

  // Nothing unless a whole bucket lies between the range's first bucket and its last.
  std::optional<Cover> CoverOf(const KeyRange& range) const;

  // A bucket is split once it has twice this many keys.
  int64_t bucket_keys() const;

  // A split has three steps, and only one split runs at a time. BeginSplit returns the range of a
  // bucket that is too large. The caller reads up to bucket_keys() of its keys, as they are at that
  // moment. FinishSplit takes the key to split at, and the number of keys that were read before it.
  std::optional<KeyRange> BeginSplit();
  // An empty `at` splits nothing.
  void FinishSplit(const std::string& at, int64_t keys_before);

 private:
  struct Count {
    int64_t keys = 0;
    bool saved = false;
  };
  using Counts = absl::btree_map<std::string, Count, std::less<>>;  // By the bucket's start.
  struct Split {
    KeyRange range;
    std::string changes;  // Since BeginSplit: each key after its length, then 1 if added or 0.
    bool overflowed = false;
  };

  KeyRange RangeOf(Counts::const_iterator bucket) const;

  const int64_t bucket_keys_max_;
  int64_t keys_ = 0;
  Counts counts_;
  std::vector<std::string> stale_starts_;  // Saved rows that Load rejected, for Save to delete.
  bool all_saved_ = false;
  bool may_need_split_ = false;
  int64_t unsaved_work_ = 0;  // What a restart would have to redo, in changes.
  std::optional<Split> split_;
};

}  // namespace bulkhead::applier
