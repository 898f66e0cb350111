#include "daemons/applier/store/flusher.h"

#include <algorithm>

#include "daemons/applier/store/meter.h"

namespace bulkhead::applier {
namespace {

constexpr Duration kPause = std::chrono::seconds(1);
// With large entries, a count alone would let the log grow to gigabytes.
constexpr uint64_t kUnflushedBytesMax = 64 << 20;
// What a compaction has purged stays on the disk until the deletions are flushed.
constexpr uint64_t kPurgedBytesMax = 32 << 20;
// Locks and queues leave deleted rows, and hot keys overwritten ones, that each scan must cross and
// that RocksDB can drop only once they are flushed. By this many, crossing them has cost more than
// a flush does.
constexpr int64_t kDeadRowsSkippedMax = 200'000;

void FlushOrFail(Host& host, Database& database) {
  const metrics::Stopwatch stopwatch;
  if (const absl::Status status = database.Flush(); !status.ok()) host.Fail(status);
  meter::flushes.Observe(stopwatch.Elapsed());
}

}  // namespace

void Flusher::OnLoaded() {
  OnStarted();
  flushed_index_ = started_index_;
}

void Flusher::OnStarted() {
  started_index_ = store_.progress().applied_index;
  unflushed_bytes_ = 0;
  dead_rows_skipped_ = 0;
  size_max_ = store_.progress().logical_bytes;
}

bool Flusher::IsDue() const {
  if (size_max_ - store_.progress().logical_bytes >= kPurgedBytesMax) return true;
  const uint64_t entries = store_.progress().applied_index - started_index_;
  return entries > 0 && (entries >= entries_per_flush_ || unflushed_bytes_ >= kUnflushedBytesMax ||
                         dead_rows_skipped_ >= kDeadRowsSkippedMax);
}

TimePoint Flusher::Tick(TimePoint now) {
  dead_rows_skipped_ += store_.database()->TakeDeadRowsSkipped();
  size_max_ = std::max(size_max_, store_.progress().logical_bytes);
  if (running_ || (!wanted_by_ && !IsDue())) return TimePoint::max();
  if (!wanted_by_ && now < not_before_) return not_before_;
  OnStarted();
  running_ = true;
  not_before_ = now + kPause;
  host_.Run(
      Lane::kFlush,
      [&host = host_, database = store_.CommittedDatabase()] { FlushOrFail(host, *database); },
      [this, index = started_index_, done = std::exchange(wanted_by_, nullptr)] {
        running_ = false;
        flushed_index_ = std::max(flushed_index_, index);
        if (done) done();
      });
  return TimePoint::max();
}

void Flusher::FlushNow() {
  FlushOrFail(host_, *store_.CommittedDatabase());
  OnLoaded();
}

}  // namespace bulkhead::applier
