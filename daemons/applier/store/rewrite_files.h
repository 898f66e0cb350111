#pragma once

#include <rocksdb/db.h>

namespace bulkhead::applier {

// Merges all that a table has flushed into its last level, which drops deleted rows and records.
//
// It never flushes, and that is why it replaces DB::CompactRange. Before RocksDB 8.1, the flush
// that begins CompactRange picks the tables that are not empty and only then stops writers, so a
// batch written in between would reach the disk in part.
rocksdb::Status RewriteFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table);

}  // namespace bulkhead::applier
