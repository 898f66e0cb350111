#pragma once

#include <deque>

#include "daemons/raft/core/types.h"

namespace bulkhead::raft {

// How many bytes lie between two entries of a log, to within kSpanBytes at either end.
class LogSizes {
 public:
  static constexpr uint64_t kSpanBytes = 4 << 20;

  // The entries up to `last` that follow the span before. Both ends count bytes from one origin.
  struct Span {
    Index last{};
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  // The entries after the last that was added, up to `last`, take this many bytes.
  void Add(Index last, uint64_t bytes);
  void TruncateFrom(Index first);
  void TruncatePrefix(Index last);

  // Of the entries (after, last].
  uint64_t Between(Index after, Index last) const;
  // The highest index from which at least `bytes` lie up to `last`, or 0.
  Index Before(Index last, uint64_t bytes) const;
  const std::deque<Span>& spans() const { return spans_; }

 private:
  uint64_t OffsetOf(Index index) const;

  std::deque<Span> spans_;
  uint64_t open_begin_ = 0;  // Of the span that is not full yet.
  uint64_t open_end_ = 0;
};

}  // namespace bulkhead::raft
