#include "daemons/raft/core/log_sizes.h"

#include <algorithm>

namespace bulkhead::raft {

void LogSizes::Add(Index last, uint64_t bytes) {
  open_end_ += bytes;
  if (open_end_ - open_begin_ < kSpanBytes) return;
  spans_.push_back({last, open_begin_, open_end_});
  open_begin_ = open_end_;
}

void LogSizes::TruncateFrom(Index first) {
  for (; !spans_.empty() && spans_.back().last >= first; spans_.pop_back()) {
    open_begin_ = open_end_ = spans_.back().begin;
  }
}

void LogSizes::TruncatePrefix(Index last) {
  while (!spans_.empty() && spans_.front().last <= last) spans_.pop_front();
}

uint64_t LogSizes::OffsetOf(Index index) const {
  if (spans_.empty() || index >= spans_.back().last) return open_begin_;
  return std::partition_point(spans_.begin(), spans_.end(),
                              [&](const Span& span) { return span.last <= index; })
      ->begin;
}

uint64_t LogSizes::Between(Index after, Index last) const {
  return after < last ? OffsetOf(last) - OffsetOf(after) : 0;
}

Index LogSizes::Before(Index last, uint64_t bytes) const {
  const uint64_t end = OffsetOf(last);
  const auto kept = std::partition_point(spans_.begin(), spans_.end(),
                                         [&](const Span& span) { return span.end + bytes <= end; });
  return kept == spans_.begin() ? Index{0} : std::prev(kept)->last;
}

}  // namespace bulkhead::raft
