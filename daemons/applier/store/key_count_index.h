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

// How many keys exist in each of the buckets into which it divides them, so that counting a long
// range need read only its two ends. The division is this member's own, and no answer shows it.
//
// The counts are saved only now and then, as of Progress::key_counts_revision. Loading adds the
// later changes.
class KeyCountIndex {
 public:
  struct Bucket {
    KeyRange range;
    int64_t keys = 0;
  };
  // The buckets in which a range begins and ends, and all those between as one.
  struct Cover {
    Bucket first;
    Bucket middle;
    Bucket last;
  };

  // A bucket is split once it has twice `bucket_keys`.
  explicit KeyCountIndex(int64_t bucket_keys) : bucket_keys_(bucket_keys) {}

  void Load(const std::shared_ptr<Database>& database, const Progress& progress);
  // For each change that is made. `keys` is Change::KeysAdded.
  void OnChange(std::string_view key, int keys);
  // Call it between entries, for each batch. Saves the counts if they are due, or if the purge is
  // about to take the changes that loading would need.
  void Save(Batch& batch, Progress& progress);

  // Nothing unless a whole bucket lies between the two.
  std::optional<Cover> CoverOf(const KeyRange& range) const;

  // One split at a time: someone reads the returned range, as it is now, for up to bucket_keys(),
  // and then names a key within it and how many there were before that.
  int64_t bucket_keys() const { return bucket_keys_; }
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
    std::string changes;  // Since it began: sized keys, each with a byte that says if it was added.
    bool overflowed = false;
  };

  KeyRange RangeOf(Counts::const_iterator bucket) const;

  const int64_t bucket_keys_;
  Counts counts_;
  std::vector<std::string> stale_starts_;  // Of saved rows that are not to be believed.
  bool all_saved_ = false;
  bool may_need_split_ = false;
  int64_t unsaved_work_ = 0;  // What a restart would have to do again, in changes.
  std::optional<Split> split_;
};

}  // namespace bulkhead::applier
