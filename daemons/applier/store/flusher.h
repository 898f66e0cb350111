#pragma once

#include <functional>
#include <utility>

#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Makes the store durable from time to time, so that the log can be cut and a restart has little to
// replay. RocksDB also flushes by itself, so the store may be further than flushed_index().
class Flusher {
 public:
  Flusher(Host& host, Store& store, uint64_t entries_per_flush)
      : host_(host), store_(store), entries_per_flush_(entries_per_flush) {}

  uint64_t flushed_index() const { return flushed_index_; }

  // The store has just been read from disk.
  void OnLoaded();
  void OnApplied(size_t entry_bytes) { unflushed_bytes_ += entry_bytes; }

  // Starts a flush in the background if one is due. Returns when to call again.
  TimePoint Tick(TimePoint now);
  // Has the next Tick start a flush, and calls `done` when that flush ends. A second call before
  // the flush starts replaces the first callback.
  void FlushSoon(std::function<void()> done) { wanted_by_ = std::move(done); }
  // Blocks until all that has been applied is durable.
  void FlushNow();

 private:
  bool IsDue() const;
  void OnStarted();

  Host& host_;
  Store& store_;
  const uint64_t entries_per_flush_;
  uint64_t flushed_index_ = 0;
  uint64_t started_index_ = 0;
  uint64_t unflushed_bytes_ = 0;
  int64_t dead_rows_skipped_ = 0;
  uint64_t size_max_ = 0;  // Peak logical size since the last flush began.
  bool running_ = false;
  std::function<void()> wanted_by_;
  TimePoint not_before_ = TimePoint::min();
};

}  // namespace bulkhead::applier
