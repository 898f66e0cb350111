#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemons/applier/compaction/replacements.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"

namespace bulkhead::applier {

struct KvHash {
  // A HashKVResponse, less its header.
  void AppendTo(std::string& out) const;

  uint32_t hash = 0;
  int64_t compact_revision = 0;
  int64_t revision = 0;
  // If no key exists at `revision`, the hash of a compaction there differs from any other. etcd
  // does not say which of the two it asks for or gives.
  bool has_variants = false;
};

// The hash of an empty history: etcd begins with the name of its bucket.
uint32_t EmptyKvHash();

// Computes etcd's hash of the history up to a revision, by rebuilding in order the rows that etcd's
// "key" bucket would hold.
//
// Clients read through the index by key, which etcd does not store and so does not hash. The hasher
// checks the index against the history, and any difference between the two changes the result.
class KvHasher {
 public:
  // `compact_revision` is the last compaction before the hash. `for_compaction` selects the variant
  // that etcd computes while it compacts to `revision`.
  KvHasher(int64_t revision, int64_t compact_revision, bool for_compaction,
           size_t replaced_max = Replacements::kListedMax);

  // Returns nothing if the budget ran out first.
  std::optional<KvHash> Step(const View& view, Budget& budget);

 private:
  bool ReadIndex(const View& view, Budget& budget);
  void AddIndexRow(const View& view, std::string_view row_key, std::string_view row);
  void Add(Finder& finder, ValueReader& values, Position position, const Change& change);
  // Returns whether the hash leaves the put out.
  bool IsLeftOut(Finder& finder, Position position, const Change& change);

  const int64_t revision_;
  const int64_t compact_revision_;
  Replacements replacements_;
  // etcd leaves out records that survived the last compaction and have since been replaced, but
  // only if some key exists at `revision`.
  bool some_key_exists_ = false;
  const bool for_compaction_;
  Table index_table_ = Table::kLatest;  // Being read, until it is kChanges.
  std::string next_index_row_;
  uint64_t imbalance_ = 0;  // A sum over the index's records, less the same over the history's.
  Position next_;
  uint32_t crc_ = EmptyKvHash();
  std::string row_;
};

std::unique_ptr<ReadJob> NewHashKvJob(const Header& header, int64_t revision,
                                      int64_t compact_revision);

// Answers Hash: keys, leases, members and alarms. Members that have applied the same entries agree.
std::unique_ptr<ReadJob> NewHashJob(const Header& header, int64_t compact_revision);

}  // namespace bulkhead::applier
