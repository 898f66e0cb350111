#include "daemons/wal/contents.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/check.h"
#include "shared/ipc/messages.h"

namespace bulkhead::wal {
namespace {

template <typename T>
void DropItemsFrom(std::deque<T>& items, uint64_t index) {
  while (!items.empty() && items.back().index >= index) items.pop_back();
}

// Each item stands for the entries up to the next.
template <typename T>
void DropRunsBefore(std::deque<T>& runs, uint64_t index) {
  while (runs.size() > 1 && runs[1].index <= index) runs.pop_front();
}

}  // namespace

absl::Status Contents::Apply(const Record& record, Position position) {
  switch (record.type) {
    case RecordType::kEntry:
      return ApplyEntry(record, position);
    case RecordType::kIdentity:
      identity_ = record.payload;
      return absl::OkStatus();
    case RecordType::kHardState:
      term_ = record.term;
      vote_ = record.extra;
      commit_ = record.index;
      return absl::OkStatus();
    case RecordType::kMark:
      ApplyMark(record);
      return absl::OkStatus();
    case RecordType::kSeal:
    case RecordType::kLink:
      return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown record type ", static_cast<int>(record.type)));
}

absl::Status Contents::ApplyEntry(const Record& record, Position position) {
  if (record.index <= mark_index_ || record.index - 1 > last_index_) {
    return absl::InvalidArgumentError(absl::StrCat("entry ", record.index,
                                                   " does not fit a log that holds (", mark_index_,
                                                   ", ", last_index_, "]"));
  }
  const bool overwrites = record.index <= last_index_;
  if (overwrites) DropFrom(record.index);
  if (overwrites || seek_points_.empty() ||
      seek_points_.back().position.segment != position.segment ||
      position.offset - seek_points_.back().position.offset >= kSeekPointSpacing) {
    seek_points_.push_back({record.index, position});
  }
  if (term_starts_.empty() || term_starts_.back().term != record.term) {
    term_starts_.push_back({record.index, record.term});
  }
  if (record.extra == static_cast<uint64_t>(ipc::EntryKind::kMembership)) {
    membership_entries_.push_back({record.index, record.term, std::string(record.payload)});
  }
  last_index_ = record.index;
  last_term_ = record.term;
  return absl::OkStatus();
}

void Contents::ApplyMark(const Record& record) {
  const bool reset = record.extra != 0;
  if (!reset && record.index < mark_index_) return;  // The entries in between may be gone.
  mark_index_ = record.index;
  mark_term_ = record.term;
  mark_payload_ = record.payload;
  if (reset || mark_index_ >= last_index_) {
    DropFrom(1);
    last_index_ = mark_index_;
    last_term_ = mark_term_;
    return;
  }
  DropRunsBefore(seek_points_, mark_index_ + 1);
  DropRunsBefore(term_starts_, mark_index_ + 1);
  if (!term_starts_.empty()) {
    term_starts_.front().index = std::max(term_starts_.front().index, mark_index_ + 1);
  }
  while (!membership_entries_.empty() && membership_entries_.front().index <= mark_index_) {
    membership_entries_.pop_front();
  }
}

void Contents::DropFrom(uint64_t index) {
  DropItemsFrom(seek_points_, index);
  DropItemsFrom(term_starts_, index);
  DropItemsFrom(membership_entries_, index);
  known_after_ = std::min(known_after_, index - 1);
}

std::vector<Record> Contents::Prelude() const {
  return {{.type = RecordType::kIdentity, .payload = identity_},
          {.type = RecordType::kHardState, .index = commit_, .term = term_, .extra = vote_},
          {.type = RecordType::kMark,
           .index = mark_index_,
           .term = mark_term_,
           .payload = mark_payload_}};
}

std::string Contents::EncodeState() const {
  ipcpb::LogState state;
  state.set_identity(identity_);
  state.set_term(term_);
  state.set_vote(vote_);
  state.set_commit(commit_);
  state.set_mark_index(mark_index_);
  state.set_mark_term(mark_term_);
  state.set_mark_payload(mark_payload_);
  state.set_last_index(last_index_);
  for (const TermStart& start : term_starts_) {
    auto* out = state.add_term_starts();
    out->set_index(start.index);
    out->set_term(start.term);
  }
  for (const MembershipEntry& entry : membership_entries_) {
    auto* out = state.add_membership_entries();
    out->set_index(entry.index);
    out->set_term(entry.term);
    out->set_payload(entry.payload);
  }
  return state.SerializeAsString();
}

Contents::SeekPoint Contents::Find(uint64_t index) const {
  const auto after = std::partition_point(
      seek_points_.begin(), seek_points_.end(),
      [index](const SeekPoint& seek_point) { return seek_point.index <= index; });
  CHECK(Holds(index) && after != seek_points_.begin());
  return *(after - 1);
}

}  // namespace bulkhead::wal
