#include "daemons/applier/store/rewrite_files.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace bulkhead::applier {
namespace {

// We poll, because RocksDB does not signal when one of its own merges releases a file.
constexpr auto kBusyPause = std::chrono::milliseconds(10);

struct Merge {
  bool operator==(const Merge&) const = default;

  std::vector<std::string> inputs;
  int output_level = 0;
};

// Chooses merges that take the rows which the table had at the start down, a level at a time.
class Plan {
 public:
  Plan(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table, bool fills_from_last_level)
      : db_(db),
        table_(table),
        fills_from_last_level_(fills_from_last_level),
        last_sequence_(db.GetLatestSequenceNumber()) {
    const rocksdb::ColumnFamilyMetaData files = Files();
    for (const rocksdb::BlobMetaData& file : files.blob_files) {
      last_file_ = std::max(last_file_, file.blob_file_number);
      has_blob_files_ = true;
    }
    for (const rocksdb::LevelMetaData& level : files.levels) {
      for (const rocksdb::SstFileMetaData& file : level.files) {
        last_file_ = std::max(last_file_, file.file_number);
      }
    }
  }

  bool has_blob_files() const { return has_blob_files_; }

  // Nothing once the work is done.
  std::optional<Merge> Next() const {
    const std::vector<rocksdb::LevelMetaData> levels = Files().levels;
    const auto has_files = [](const rocksdb::LevelMetaData& level) { return !level.files.empty(); };
    for (auto level = levels.begin(); level != levels.end(); ++level) {
      const auto below = std::find_if(level + 1, levels.end(), has_files);
      Merge merge{.output_level = below != levels.end() ? below->level : level->level};
      if (merge.output_level == 0)
        merge.output_level = fills_from_last_level_ ? levels.back().level : 1;
      for (const rocksdb::SstFileMetaData& file : level->files) {
        const bool is_due = merge.output_level == level->level
                                ? MayHoldGarbage(file)
                                : file.smallest_seqno <= last_sequence_;
        // Files of the first level overlap, so they go together.
        if (is_due && (level->level == 0 || merge.inputs.empty()))
          merge.inputs.push_back(file.name);
      }
      if (!merge.inputs.empty()) return merge;
    }
    return std::nullopt;
  }

 private:
  rocksdb::ColumnFamilyMetaData Files() const {
    rocksdb::ColumnFamilyMetaData files;
    db_.GetColumnFamilyMetaData(table_, &files);
    return files;
  }

  // For a file with no level below it. A merge that RocksDB had already begun makes new files that
  // still use the old blob files.
  bool MayHoldGarbage(const rocksdb::SstFileMetaData& file) const {
    const uint64_t blob_file = file.oldest_blob_file_number;
    if (has_blob_files_ && blob_file != 0 && blob_file <= last_file_) return true;
    // A merge gives a row the sequence number 0 only once it has dropped the row's other versions.
    return file.file_number <= last_file_ && (file.largest_seqno != 0 || file.num_deletions != 0);
  }

  rocksdb::DB& db_;
  rocksdb::ColumnFamilyHandle* table_;
  const bool fills_from_last_level_;
  const rocksdb::SequenceNumber last_sequence_;
  uint64_t last_file_ = 0;
  bool has_blob_files_ = false;
};

// While this is on, each merge moves the large records that are still in use to new blob files.
rocksdb::Status CollectBlobs(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table, bool on) {
  return db.SetOptions(table, {{"enable_blob_garbage_collection", on ? "true" : "false"},
                               {"blob_garbage_collection_age_cutoff", "1"}});
}

}  // namespace

rocksdb::Status RewriteFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table) {
  const rocksdb::Options settings = db.GetOptions(table);
  rocksdb::CompactionOptions options;
  options.compression = rocksdb::kDisableCompressionOption;  // Which means the level's own.
  options.output_file_size_limit = settings.target_file_size_base;
  const Plan plan(db, table, settings.level_compaction_dynamic_level_bytes);
  rocksdb::Status status;
  // Changing an option rewrites and syncs RocksDB's file of options.
  const bool collects_blobs = plan.has_blob_files();
  if (collects_blobs) status = CollectBlobs(db, table, true);
  while (status.ok()) {
    const std::optional<Merge> merge = plan.Next();
    if (!merge) break;
    status = db.CompactFiles(options, table, merge->inputs, merge->output_level);
    // RocksDB is merging one of the files, or has just done so.
    if (status.IsAborted() || (status.IsInvalidArgument() && plan.Next() != merge)) {
      status = rocksdb::Status::OK();
      std::this_thread::sleep_for(kBusyPause);
    }
  }
  if (status.ok() && collects_blobs) status = CollectBlobs(db, table, false);
  return status;
}

}  // namespace bulkhead::applier
