#pragma once

#include <deque>
#include <optional>
#include <string>

#include "daemons/applier/compaction/hash.h"

namespace bulkhead::applier {

// Computes the hash that etcd computes while it compacts. KvHasher gives the same result but looks
// up every record. This class combines the checksums stored in the changes instead, and verifies
// them with one scan of the records that survive the compaction. The removed records are never
// read. If the verification fails, or too many records are removed, it falls back on KvHasher.
class CompactionHasher {
 public:
  // About 4 MiB.
  static constexpr size_t kReplacedMax = 1 << 18;

  // `progress` is that of the view, just after the compaction. `previous` is the revision of the
  // compaction before.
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
  // The survivors' stored checksums, minus those of the records scanned. It ends at 0 if they
  // agree.
  uint64_t balance_ = 0;
  KvHasher by_lookup_;
};

}  // namespace bulkhead::applier
