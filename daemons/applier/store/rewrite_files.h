#pragma once

#include <rocksdb/db.h>

namespace bulkhead::applier {

// Merges all of a table's flushed files into its last level, which drops deleted rows and records.
//
// DB::CompactRange would do that too, but is unsafe here because it begins with a flush. Before
// RocksDB 8.1, that flush picks the non-empty tables and only then stops writers, so a batch
// written in between would reach the disk in part. This function never flushes.
rocksdb::Status RewriteFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table);

}  // namespace bulkhead::applier
