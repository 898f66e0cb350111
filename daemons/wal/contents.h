#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "daemons/wal/format.h"

namespace bulkhead::wal {

struct Position {
  uint64_t segment = 0;
  uint64_t offset = 0;
};

// The in-memory summary of a log: its identity, hard state and mark, and where its entries lie. The
// mark is the index up to which the log has been cut. Writing and recovery feed this class the same
// records, so they cannot disagree. It keeps the payloads of membership entries only, and one seek
// point for each kSeekPointSpacing bytes of log.
class Contents {
 public:
  static constexpr uint64_t kSeekPointSpacing = 64 << 10;

  // A place to start reading. The entries from `index` up to the next seek point's index are the
  // entry records that follow `position`, all in one segment.
  struct SeekPoint {
    uint64_t index = 0;
    Position position;
  };

  Contents() = default;
  // For replaying from the start of a segment, when those before it are gone.
  explicit Contents(const SegmentHeader& first)
      : last_index_(first.last_index),
        last_term_(first.last_term),
        known_after_(first.last_index) {}

  // Fails, changing nothing, if the record cannot follow those before it.
  absl::Status Apply(const Record& record, Position position);

  // The records with which a new segment begins: the identity, hard state and mark. Their payloads
  // last until the next Apply.
  std::vector<Record> Prelude() const;
  // An ipcpb.LogState.
  std::string EncodeState() const;

  uint64_t mark_index() const { return mark_index_; }
  uint64_t last_index() const { return last_index_; }
  uint64_t last_term() const { return last_term_; }
  bool Holds(uint64_t index) const { return index > mark_index_ && index <= last_index_; }
  // False if replay began too late to see every entry after the mark.
  bool complete() const { return known_after_ <= mark_index_; }

  // The last seek point at or before an entry that the log holds.
  SeekPoint Find(uint64_t index) const;

 private:
  struct TermStart {
    uint64_t index;
    uint64_t term;
  };

  struct MembershipEntry {
    uint64_t index;
    uint64_t term;
    std::string payload;
  };

  absl::Status ApplyEntry(const Record& record, Position position);
  void ApplyMark(const Record& record);
  void DropFrom(uint64_t index);

  std::string identity_;
  uint64_t term_ = 0;
  uint64_t vote_ = 0;
  uint64_t commit_ = 0;
  uint64_t mark_index_ = 0;
  uint64_t mark_term_ = 0;
  std::string mark_payload_;
  uint64_t last_index_ = 0;
  uint64_t last_term_ = 0;
  uint64_t known_after_ = 0;           // Every entry after this index has been seen.
  std::deque<SeekPoint> seek_points_;  // The first may lie at or before the mark.
  std::deque<TermStart> term_starts_;
  std::deque<MembershipEntry> membership_entries_;
};

}  // namespace bulkhead::wal
