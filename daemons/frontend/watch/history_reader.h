#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "daemons/frontend/backend/requests.h"
#include "daemons/frontend/watch/key_cover.h"
#include "daemons/frontend/watch/watch_index.h"
#include "shared/ipc/events.h"

namespace bulkhead::frontend {

// The keys whose events some watchers need, so that the applier reads no others' values.
struct Interest {
  // Returns whether the interest has grown.
  bool Add(const Watcher& watcher);
  bool empty() const { return keys.ranges().empty(); }

  KeyCover keys;
  KeyCover prev_kvs;
};

// Reads past events from the applier, and hands them over in whole revisions. That takes one page,
// or several if the first revision is large.
class HistoryReader {
 public:
  // The watchers that the reading is for.
  class Audience {
   public:
    virtual ~Audience() = default;

    // Asked before each page. It may shrink during a read. If it grows, the read must start again.
    virtual const Interest& interest() = 0;
    // Whether to keep this event of a revision that is not yet whole.
    virtual bool Wants(const ipc::Event& event) = 0;
    // The events kept of `revision` exceed the reader's bound. The reader drops them, and goes on
    // unless it is stopped or started again.
    virtual void OnOverflow(int64_t revision, std::string_view events) = 0;
    // Ends the read with the events below `page.next_revision`. They may include unwanted events.
    virtual void OnRevisions(const ipc::HistoryPage& page, std::string_view events) = 0;
    // Ends the read, whose first revision is below `compact_revision`.
    virtual void OnCompacted(int64_t compact_revision) = 0;
  };

  struct Options {
    size_t revision_bytes_max = 0;
    bool is_gap = false;  // See ipcpb::History.
  };

  HistoryReader(EventLoop& loop, RequestTable& requests, Audience& audience, Options options);

  // Replaces any read under way. `last_revision` is 0 for the newest. Never calls back at once,
  // except for the interest.
  void Start(int64_t first_revision, int64_t last_revision);
  void Stop();
  bool active() const { return first_revision_ != 0; }
  // Whether it has read part of a revision.
  bool is_inside_revision() const { return next_change_ != 0; }

 private:
  void Ask();
  void OnReply(const Reply& reply);
  void Keep(std::string_view events);

  Audience& audience_;
  const Options options_;
  Request request_;
  Timer retry_timer_;
  int64_t first_revision_ = 0;
  int64_t last_revision_ = 0;
  uint32_t next_change_ = 0;
  std::string kept_;  // The wanted events of first_revision_ before next_change_.
};

}  // namespace bulkhead::frontend
