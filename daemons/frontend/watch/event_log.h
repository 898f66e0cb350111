#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>

#include "shared/ipc/events.h"
#include "shared/ipc/messages.h"

namespace bulkhead::frontend {

// The events of some whole revisions. `events` may begin with earlier revisions, which are ignored.
struct EventBatch {
  ipc::Events range;
  std::string events;
};

// The newest events, of consecutive revisions, within a bound on memory.
class EventLog {
 public:
  static constexpr size_t kBytesMax = 8 << 20;

  bool empty() const { return batches_.empty(); }
  // These two are for a log that is not empty.
  int64_t first_revision() const { return batches_.front().range.first_revision; }
  int64_t last_revision() const { return batches_.back().range.last_revision; }

  // Drops the oldest batches to make room, and all of them if `batch` does not follow on.
  void Append(EventBatch batch);
  EventBatch TakeFirst();
  void Clear() { *this = {}; }

  // Calls `visit` with each event from `first_revision` on, until it returns false.
  template <typename Visit>
  void Read(int64_t first_revision, Visit visit) const {
    for (auto batch = Find(first_revision); batch != batches_.end(); ++batch) {
      std::string_view rest = batch->events;
      while (const std::optional<ipc::Event> event = ipc::TakeEvent(rest)) {
        if (event->revision < first_revision || event->revision < batch->range.first_revision)
          continue;
        if (!visit(*event)) return;
      }
    }
  }

 private:
  std::deque<EventBatch>::const_iterator Find(int64_t revision) const;

  std::deque<EventBatch> batches_;
  size_t bytes_ = 0;
};

}  // namespace bulkhead::frontend
