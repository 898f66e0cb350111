#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/raft/core/types.h"
#include "shared/ipc/messages.h"

namespace bulkhead::raft {

using ipc::EntryKind;

// A log entry whose payload is borrowed.
struct Entry {
  Term term{};
  EntryKind kind = EntryKind::kNormal;
  std::string_view payload;
};

// Takes the first entry off an encoded peerpb.Entries. Returns false if it is malformed.
bool TakeEntry(std::string_view& entries, Entry& entry);

// Consecutive entries as an encoded peerpb.Entries, which an append carries as it is.
struct Slice {
  bool empty() const { return bytes.empty(); }

  Index last{};
  std::string_view bytes;
};

// Consecutive entries in one buffer.
class EntryRun {
 public:
  explicit EntryRun(Index first = Index{1}, size_t capacity = 0) : first_(first) {
    bytes_.reserve(capacity);
  }

  Index first() const { return first_; }
  Index last() const { return first_ + ends_.size() - 1; }
  bool empty() const { return ends_.empty(); }
  bool Holds(Index index) const { return index >= first_ && index <= last(); }
  size_t size_bytes() const { return bytes_.size(); }
  // Whether adding it would leave the buffer where it is.
  bool Fits(const Entry& entry) const {
    return SizeMax(entry) <= bytes_.capacity() - bytes_.size();
  }
  static size_t SizeMax(const Entry& entry);

  void Add(const Entry& entry);
  // These require Holds(first). A slice ends at `last` or with the run.
  void TruncateFrom(Index first);
  Slice Read(Index first, Index last) const;

 private:
  size_t OffsetOf(Index index) const { return index == first_ ? 0 : ends_[index - first_ - 1]; }

  Index first_;
  std::string bytes_;
  std::vector<uint32_t> ends_;
};

}  // namespace bulkhead::raft
