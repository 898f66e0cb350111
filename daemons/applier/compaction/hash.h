#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"

namespace bulkhead::applier {

struct KvHash {
  // A HashKVResponse, less its header.
  void AppendTo(std::string& out) const;

  uint32_t hash = 0;
  int64_t compact_revision = 0;
  int64_t revision = 0;
};

// The hash of an empty history: etcd begins with the name of its bucket.
uint32_t EmptyKvHash();
// Sets `row` to etcd's key and value for a change. For a put, the caller must append the
// mvccpb.KeyValue.
void BeginEtcdRow(std::string& row, Position position, const Change& change);

// Computes etcd's hash of the history up to a revision, by rebuilding in order the rows that etcd's
// "key" bucket would hold.
class KvHasher {
 public:
  // `compact_revision` is the last compaction before the hash. `for_compaction` selects the variant
  // that etcd computes while it compacts to `revision`.
  KvHasher(int64_t revision, int64_t compact_revision, bool for_compaction);

  // Returns nothing if the budget ran out first.
  std::optional<KvHash> Step(const View& view, Budget& budget);

 private:
  void Add(Finder& finder, Position position, const Change& change);

  const int64_t revision_;
  const int64_t compact_revision_;
  Position next_;
  std::string row_;
  // etcd leaves out records that survived the last compaction and have since been replaced, but
  // only if some key exists at `revision`. So we keep both CRCs until we meet such a key.
  uint32_t without_replaced_;
  std::optional<uint32_t> with_replaced_;
};

std::unique_ptr<ReadJob> NewHashKvJob(const Header& header, int64_t revision,
                                      int64_t compact_revision);

// Answers Hash: keys, leases, members and alarms. Members that have applied the same entries agree.
std::unique_ptr<ReadJob> NewHashJob(const Header& header, int64_t compact_revision);

}  // namespace bulkhead::applier
