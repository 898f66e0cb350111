#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "daemons/wal/contents.h"
#include "daemons/wal/directory.h"
#include "daemons/wal/segment_reader.h"
#include "daemons/wal/spares.h"

namespace bulkhead::wal {

struct Recovered;

struct LogOptions {
  // For salts. Must differ between runs, and be unknown to clients.
  uint64_t seed = 0;
  // Each run begins with a small segment, to start quickly. Each later segment is four times
  // larger, up to the maximum.
  uint64_t segment_bytes_min = 256 << 10;
  uint64_t segment_bytes_max = kSegmentBytesMax;  // The same in every run.
  // A batch is committed unasked when it reaches this size.
  uint64_t batch_bytes_max = 4 << 20;
  bool writes_receipts = true;  // False if syncs are skipped, since a receipt would then lie.
};

// The log's files. After any error the object must not be used again: open the log afresh. An
// error is DATA_LOSS if the files are damaged, so that opening them again will not help.
class Log {
 public:
  // Reads consecutive entries. The log must take no record while a cursor is in use.
  class Cursor {
   public:
    // The entry must be one that the log holds. Its payload lasts until the next call.
    absl::StatusOr<Record> Next();

   private:
    friend class Log;
    Cursor(const Log& log, uint64_t index) : log_(&log), index_(index) {}

    const Log* log_;
    uint64_t index_;
    std::optional<SegmentReader> reader_;
    uint64_t seek_point_index_ = 0;
    uint64_t offset_ = 0;
  };

  // Recovers the log, or begins one in a directory that has none. All that it then holds is
  // durable. The previous writer must be gone.
  static absl::StatusOr<std::unique_ptr<Log>> Open(Directory& directory, Background& background,
                                                   const LogOptions& options);

  // Includes what is not yet committed.
  const Contents& contents() const { return contents_; }
  // Not OK once work in the background has failed.
  const absl::Status& background_status() const { return spares_.status(); }

  // Adds a record to the batch.
  absl::Status Add(Record record);
  // Makes the batch durable, with one write and one sync unless it fills its segment, and then
  // writes a receipt for it.
  absl::Status Commit();
  // Commits, and records where the log ends, so that damage cannot pass for a torn batch.
  absl::Status Seal();
  // Commits the batch only if it holds any of these entries.
  absl::StatusOr<Cursor> Read(uint64_t first, uint64_t last);

 private:
  struct Segment {
    uint64_t sequence;
    uint64_t reusable_capacity;  // 0 unless it is worth recycling.
  };

  Log(Directory& directory, Background& background, const LogOptions& options)
      : directory_(directory), options_(options), spares_(directory, background) {}

  absl::Status Resume(Recovered recovered);
  absl::Status RepairTail(const Recovered& recovered);
  absl::Status WriteBatch();
  absl::Status BeginSegment(const Spare& spare);
  void RetireSegments();

  Directory& directory_;
  const LogOptions options_;
  Spares spares_;
  Contents contents_;
  std::deque<Segment> segments_;

  std::unique_ptr<File> receipt_file_;

  // The last segment.
  std::unique_ptr<File> file_;
  SegmentHeader header_;
  uint64_t end_ = 0;  // The end of the synced bytes, where the batch will go.

  std::string batch_;
  uint64_t batch_index_min_ = UINT64_MAX;  // The lowest entry index in the batch.
};

}  // namespace bulkhead::wal
