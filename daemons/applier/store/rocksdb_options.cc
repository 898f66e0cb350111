#include "daemons/applier/store/rocksdb_options.h"

#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>
#include <rocksdb/version.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <mutex>

#include "shared/base/log.h"
#include "shared/metrics/slow.h"

namespace bulkhead::applier {
namespace {

// Smaller values are quicker to read from blocks, and cheap enough to move when files are merged.
constexpr uint64_t kBlobBytesMin = 8 << 10;

// Passes RocksDB's warnings on, in place of a LOG file among the data.
class Logger : public rocksdb::Logger {
 public:
  Logger() : rocksdb::Logger(rocksdb::WARN_LEVEL) {}

  void LogHeader(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
  void Logv(const rocksdb::InfoLogLevel level, const char* format, va_list arguments) override {
    if (level < rocksdb::WARN_LEVEL || level == rocksdb::HEADER_LEVEL) return;
    if (level == rocksdb::WARN_LEVEL && !AdmitsWarning()) return;
    std::array<char, 512> text;
    std::vsnprintf(text.data(), text.size(), format, arguments);
    log::Write(level == rocksdb::WARN_LEVEL ? log::Level::kInfo : log::Level::kWarn,
               "RocksDB reported", {{"text", text.data()}});
  }

 private:
  // A bulk write can get hundreds of warnings that it is being slowed down.
  bool AdmitsWarning() {
    const std::scoped_lock lock(mutex_);
    return warnings_.Admit().has_value();
  }

  std::mutex mutex_;
  metrics::Throttle warnings_;
};

// When a RocksDB snapshot is released, RocksDB rewrites every file that reached the last level
// without being merged. Releasing a dummy snapshot after each flush spreads that work out while the
// files are still cached. Otherwise all of it would start when the first long read ends.
class BottomRewriter : public rocksdb::EventListener {
 public:
  void OnFlushCompleted(rocksdb::DB* db, const rocksdb::FlushJobInfo& /*job*/) override {
    db->ReleaseSnapshot(db->GetSnapshot());
  }
  // Files that were held in level 0 reach the last level only now.
  void OnCompactionCompleted(rocksdb::DB* db, const rocksdb::CompactionJobInfo& /*job*/) override {
    db->ReleaseSnapshot(db->GetSnapshot());
  }
};

// Sets every option that affects the file format, because RocksDB's defaults change. A build with a
// later RocksDB must write files that a build with 7.8 can read.
void PinFormat(rocksdb::ColumnFamilyOptions& options, rocksdb::BlockBasedTableOptions& format) {
  options.compaction_style = rocksdb::kCompactionStyleLevel;
  options.num_levels = 7;
  options.level_compaction_dynamic_level_bytes = false;
  options.compression = rocksdb::kLZ4Compression;
  options.bottommost_compression = rocksdb::kDisableCompressionOption;
  format.format_version = 5;
  format.checksum = rocksdb::kCRC32c;
  format.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinarySearch;
  format.optimize_filters_for_memory = false;
}

}  // namespace

rocksdb::DBOptions MakeDbOptions(rocksdb::Env* env, size_t memtable_bytes, bool create) {
  rocksdb::DBOptions options;
  if (env != nullptr) options.env = env;
  // Databases share the flush threads. Neither the store nor a snapshot that is being staged beside
  // it should wait for the other's flush.
  options.env->IncBackgroundThreadsIfNeeded(2, rocksdb::Env::HIGH);
  options.create_if_missing = create;
  options.create_missing_column_families = create;
  options.info_log = std::make_shared<Logger>();
  options.listeners.push_back(std::make_shared<BottomRewriter>());
  options.atomic_flush = true;
  options.avoid_flush_during_shutdown = true;
  options.avoid_unnecessary_blocking_io = true;
  options.db_write_buffer_size = memtable_bytes;
  // A lone writer's memtable remembers where it last inserted, which makes appends cheap.
  options.allow_concurrent_memtable_write = false;
  // After an error we start again from what is on disk.
  options.max_bgerror_resume_count = 0;
  // Steady writeback keeps a flush from delaying the log's syncs.
  options.bytes_per_sync = 1 << 20;
  options.max_file_opening_threads = 2;
  // Write a new manifest for every change, and name it in CURRENT once it is synced. If a power cut
  // tore an append to the manifest, RocksDB would take that for damage and refuse to open the
  // store.
  options.max_manifest_file_size = 1;
#if ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR >= 1009
  options.max_manifest_space_amp_pct = 0;
#endif
  options.manifest_preallocation_size = 64 << 10;
  options.allow_fallocate = false;
  options.write_dbid_to_manifest = false;  // Part of the file format: see PinFormat.
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

rocksdb::ColumnFamilyOptions MakeTableOptions(Table table, size_t memtable_bytes,
                                              const std::shared_ptr<rocksdb::Cache>& cache) {
  rocksdb::ColumnFamilyOptions options;
  rocksdb::BlockBasedTableOptions format;
  PinFormat(options, format);
  options.write_buffer_size = memtable_bytes;
  // Writes stall when this many memtables await a flush. Allow for a flush that we start just after
  // RocksDB has started its own.
  options.max_write_buffer_number = 3;
  options.arena_block_size = std::min<size_t>(256 << 10, memtable_bytes / 16);
  options.compression_per_level = {rocksdb::kNoCompression, rocksdb::kNoCompression,
                                   rocksdb::kLZ4Compression};
  // Each merge of the first level rewrites the whole of the next, however little was flushed.
  options.level0_file_num_compaction_trigger = 8;
  options.max_bytes_for_level_base = 64 << 20;
  options.target_file_size_base = 32 << 20;
  // Locks and queues leave runs of deleted rows that every scan would cross. Compact them early.
  // A few deletions in `values` may stand for a great many bytes.
  options.table_properties_collector_factories.push_back(
      rocksdb::NewCompactOnDeletionCollectorFactory(
          /*sliding_window_size=*/1024,
          /*deletion_trigger=*/512, /*deletion_ratio=*/table == Table::kValues ? 0.25 : 0));
  format.block_cache = cache;
  // Partition indexes and filters. Whole, they would stay in memory and grow with the store.
  // Partitions share the block cache, and opening a file reads only their top level.
  format.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  format.partition_filters = true;
  format.cache_index_and_filter_blocks = true;
  format.pin_l0_filter_and_index_blocks_in_cache = true;
  // Charge the memory of each open file to the block cache too.
  for (const auto role :
       {rocksdb::CacheEntryRole::kBlockBasedTableReader, rocksdb::CacheEntryRole::kFileMetadata}) {
    format.cache_usage_options.options_overrides[role].charged =
        rocksdb::CacheEntryRoleOptions::Decision::kEnabled;
  }
  if (table == Table::kLatest) {
    format.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    // With these two options, nine tenths of the keys are in the last level, which has no filter.
    // The filters of ten million keys would otherwise fill the cache by themselves.
    options.level_compaction_dynamic_level_bytes = true;
    options.optimize_filters_for_hits = true;
    options.memtable_whole_key_filtering = true;
    options.memtable_prefix_bloom_size_ratio = 0.01;
  } else if (table == Table::kValues) {
    // A purge's deletions make each new file span the whole table, so lookups need filters.
    format.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    format.block_size = 8 << 10;
    // Merges do not rewrite blob files. RocksDB removes one once all its values are deleted, and
    // ReclaimValues deals with those that a few long-lived values hold on to.
    options.enable_blob_files = true;
    options.min_blob_size = kBlobBytesMin;
    options.blob_compression_type = rocksdb::kLZ4Compression;
    options.blob_cache = cache;
  } else if (table != Table::kOlder) {
    format.block_size = 16 << 10;
  }
  // These two are written in order. With all levels compressed alike, RocksDB can move their files
  // down without rewriting them.
  if (table == Table::kChanges || table == Table::kValues) {
    options.compression_per_level = {rocksdb::kLZ4Compression};
    // Their first level's files hardly overlap, so many of them are no reason to stall the applier.
    options.level0_slowdown_writes_trigger = 200;
    options.level0_stop_writes_trigger = 300;
  }
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(format));
  return options;
}

}  // namespace bulkhead::applier
