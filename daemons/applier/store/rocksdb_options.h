#pragma once

#include <rocksdb/cache.h>
#include <rocksdb/options.h>

#include <memory>

#include "daemons/applier/store/format.h"

// How RocksDB is tuned for the store as a whole, and for each table.
namespace bulkhead::applier {

rocksdb::DBOptions MakeDbOptions(rocksdb::Env* env, size_t memtable_bytes, bool create);
rocksdb::ColumnFamilyOptions MakeTableOptions(Table table, size_t memtable_bytes,
                                              const std::shared_ptr<rocksdb::Cache>& cache);

}  // namespace bulkhead::applier
