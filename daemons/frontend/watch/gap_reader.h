#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "daemons/frontend/watch/history_reader.h"
#include "daemons/frontend/watch/watch_index.h"
#include "daemons/frontend/watch/watch_sink.h"

namespace bulkhead::frontend {

// Reads a "gap", which is revisions that the applier did not send, once for all live watchers. They
// stay live meanwhile, and cost nothing unless they have events in it.
class GapReader final : private HistoryReader::Audience {
 public:
  // If live watchers need more of one revision than this, those that need any of it are left to
  // catch up, so that the others do not wait for it.
  static constexpr size_t kRevisionBytesMax = 8 << 20;

  // Gets the live watchers' events, from where the read began up to `last_revision`.
  using Receiver = std::function<void(int64_t last_revision, std::string_view events)>;

  GapReader(EventLoop& loop, RequestTable& requests, const WatchIndex& index,
            const WatchSinks& streams, Receiver receiver);

  // Call these whenever a watcher becomes live, and whenever it stops being live.
  void OnLive(const Watcher& watcher);
  void OnNotLive() { ++departed_; }

  // Reads some revisions, unless no watcher is live. Returns whether the receiver will be called.
  bool Read(int64_t first_revision);
  void Stop() { reader_.Stop(); }
  bool active() const { return reader_.active(); }

 private:
  const Interest& interest() override { return interest_; }
  bool Wants(const ipc::Event& event) override;
  void OnOverflow(int64_t revision, std::string_view events) override;
  void OnRevisions(const ipc::HistoryPage& page, std::string_view events) override;
  void OnCompacted(int64_t compact_revision) override;

  void RebuildInterest();

  const WatchIndex& index_;
  const WatchSinks& streams_;
  const Receiver receiver_;
  HistoryReader reader_;
  int64_t first_revision_ = 0;
  // Of the live watchers, and of the `departed_` among the `added_` that no longer are.
  Interest interest_;
  size_t added_ = 0;
  size_t departed_ = 0;
  std::vector<WatchGroup*> matches_;
};

}  // namespace bulkhead::frontend
