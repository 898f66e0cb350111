#include "daemons/frontend/watch/event_log.h"

#include <algorithm>
#include <utility>

namespace bulkhead::frontend {

void EventLog::Append(EventBatch batch) {
  if (!empty() && batch.range.first_revision != last_revision() + 1) Clear();
  bytes_ += sizeof batch + batch.events.size();
  batches_.push_back(std::move(batch));
  while (bytes_ > kBytesMax) TakeFirst();
}

EventBatch EventLog::TakeFirst() {
  EventBatch batch = std::move(batches_.front());
  batches_.pop_front();
  bytes_ -= sizeof batch + batch.events.size();
  return batch;
}

std::deque<EventBatch>::const_iterator EventLog::Find(int64_t revision) const {
  return std::ranges::partition_point(batches_, [revision](const EventBatch& batch) {
    return batch.range.last_revision < revision;
  });
}

}  // namespace bulkhead::frontend
