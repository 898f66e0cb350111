#pragma once

#include <deque>
#include <optional>
#include <string>

#include "daemons/applier/compaction/hash.h"

namespace bulkhead::applier {

// The hash that etcd computes while it compacts. KvHasher looks up every record for it. This joins
// the checksums of the changes instead, and checks them against one scan of the records that stay.
// If they differ or are lacking, it leaves the work to KvHasher. Those that go are not read.
class CompactionHasher {
 public:
  // About 4 MiB.
  static constexpr size_t kReplacedMax = 1 << 18;

  // `progress` is that of the view, just after the compaction. The one before was to `previous`.
  CompactionHasher(const Progress& progress, int64_t previous, size_t replaced_max = kReplacedMax);

  // Returns nothing if there is more to do.
  std::optional<KvHash> Step(const View& view, Budget& budget);
  bool looks_up() const { return stage_ == Stage::kLookUp; }

 private:
  enum class Stage : uint8_t { kListReplaced, kJoin, kCheck, kDone, kLookUp };

  // Each returns the stage to go on with.
  Stage ListReplaced(const View& view, Budget& budget);
  Stage Join(const View& view, Budget& budget);
  Stage Check(const View& view, Budget& budget);

  const size_t replaced_max_;
  Stage stage_ = Stage::kListReplaced;
  KvHash result_;
  Position next_;
  std::deque<Position> replaced_;  // The records that the compaction removes.
  KeyRange unchecked_;
  uint64_t balance_ = 0;  // The checksums of the others, less those that the scan has found.
  KvHasher by_lookup_;
};

}  // namespace bulkhead::applier
