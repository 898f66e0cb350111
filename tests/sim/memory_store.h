#pragma once

#include <map>
#include <memory>
#include <string>

#include "daemons/applier/store/store_directory.h"
#include "tests/sim/simulator.h"

// The applier's store without RocksDB, whose threads no seed could replay. memory_store.cc is
// linked in place of the applier's database.cc and store_directory.cc, and gives its own meaning to
// the RocksDB classes that their headers only name.
namespace bulkhead::sim {

struct Tables;

// Enough to tell whether two stores are equal.
struct StoreSummary {
  applier::Progress progress;
  uint64_t present_hash = 0;         // Of keys, leases and members.
  uint64_t history_hash = 0;         // Which also depends on how far the purge has got.
  bool holds_half_an_entry = false;  // Then the hashes are of no state that members share.
};

}  // namespace bulkhead::sim

namespace rocksdb {

// What outlives an applier. A store that is opened again has kept a random prefix of the batches
// written to it, which includes all that were flushed.
class Env {
 public:
  // Of the store in use, which must exist.
  bulkhead::sim::StoreSummary Summary() const;

  bulkhead::sim::Simulator* simulator = nullptr;
  std::map<std::string, std::shared_ptr<bulkhead::sim::Tables>> folders;
  bool is_damaged = false;  // The store in use cannot be opened.
  bulkhead::applier::MendState mend;
  bool holds_set_aside = false;
};

}  // namespace rocksdb
