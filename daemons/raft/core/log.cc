#include "daemons/raft/core/log.h"

#include <algorithm>

#include "shared/base/check.h"

namespace bulkhead::raft {
namespace {

// A reader whose request is dropped asks again.
constexpr size_t kFetchRequestsMax = 16;

// Drops what ends before `index`, and makes the element in force there begin there.
template <typename T>
void StartAt(std::map<Index, T>& steps, Index index) {
  auto first = steps.extract(std::prev(steps.upper_bound(index)));
  steps.erase(steps.begin(), steps.upper_bound(index));
  first.key() = index;
  steps.insert(std::move(first));
}

}  // namespace

Log::Log(Contents contents)
    : term_(contents.term),
      vote_(contents.vote),
      commit_(contents.snapshot_index),
      snapshot_index_(contents.snapshot_index),
      last_(contents.last),
      terms_(std::move(contents.terms)),
      memberships_(std::move(contents.memberships)),
      membership_(memberships_.begin()),
      sizes_(std::move(contents.sizes)) {
  CHECK(terms_.begin()->first == snapshot_index_);
  CHECK(memberships_.begin()->first == snapshot_index_);
  CommitTo(std::min(contents.commit, last_));
  // A leader proposes a change only once the one before it is committed.
  if (memberships_.size() > 1) CommitTo(std::next(memberships_.rbegin())->first);
  written_ = synced_ = {.last = last_, .commit = commit_};
}

void Log::SetTermAndVote(Term term, MemberId vote) {
  CHECK(term > term_ || (term == term_ && vote_ == kNoMember));
  term_ = term;
  vote_ = vote;
  ++votes_;
}

Term Log::TermAt(Index index) const {
  if (index < snapshot_index_ || index > last_) return Term{0};
  return std::prev(terms_.upper_bound(index))->second;
}

bool Log::Contains(const EntryId& entry) const {
  return entry.index >= snapshot_index_ && entry.index <= last_ &&
         TermAt(entry.index) == entry.term;
}

Index Log::LastPossibleMatch(const EntryId& theirs) const {
  Index index = std::min(theirs.index, last_);
  while (index > Index{0} && TermAt(index) > theirs.term) {
    index = std::max(std::prev(terms_.upper_bound(index))->first, Index{1}) - 1;
  }
  return index;
}

void Log::Append(const Entry& entry) {
  const Term last_term = last_entry().term;
  CHECK(entry.term >= last_term);
  CHECK(entry.term <= term_);
  ++last_;
  if (entry.term != last_term) terms_.emplace(last_, entry.term);
  if (entry.kind == EntryKind::kMembership) {
    std::optional<Membership> membership = Membership::ParseChange(entry.payload);
    CHECK(membership.has_value());
    // Its leader proposed it only once the change before it was committed.
    CommitTo(memberships_.rbegin()->first);
    memberships_.emplace(last_, *std::move(membership));
  }
  if (tail_.empty() || !tail_.back().Fits(entry)) {
    tail_.emplace_back(last_, std::max(kTailRunBytes, EntryRun::SizeMax(entry)));
  }
  const size_t before = tail_.back().size_bytes();
  tail_.back().Add(entry);
  const size_t added = tail_.back().size_bytes() - before;
  tail_bytes_ += added;
  bytes_appended_ += added;
  sizes_.Add(last_, added);
}

void Log::TruncateFrom(Index first) {
  CHECK(first > commit_);
  CHECK(first <= last_);
  last_ = first - 1;
  sizes_.TruncateFrom(first);
  terms_.erase(terms_.lower_bound(first), terms_.end());
  memberships_.erase(memberships_.lower_bound(first), memberships_.end());
  while (!tail_.empty() && tail_.back().first() >= first) PopTailBack();
  if (!tail_.empty() && tail_.back().Holds(first)) {
    tail_bytes_ -= tail_.back().size_bytes();
    tail_.back().TruncateFrom(first);
    tail_bytes_ += tail_.back().size_bytes();
  }
  fetched_ = EntryRun();
  // A sync under way covers the dropped entries, not those that will take their places.
  for (Position& position : syncing_) position.last = std::min(position.last, last_);
  written_.last = std::min(written_.last, last_);
  synced_.last = std::min(synced_.last, last_);
}

void Log::TruncatePrefix(Index index) {
  CHECK(index > snapshot_index_);
  CHECK(index <= commit_);
  CHECK(index <= synced());
  snapshot_index_ = index;
  sizes_.TruncatePrefix(index);
  StartAt(terms_, index);
  StartAt(memberships_, index);
  membership_ = std::prev(memberships_.upper_bound(commit_));
  ++truncations_;
}

void Log::Reset(const EntryId& snapshot, Membership membership) {
  const auto [index, term] = snapshot;
  CHECK(index >= commit_);
  if (term > term_) SetTermAndVote(term, kNoMember);
  snapshot_index_ = commit_ = last_ = index;
  terms_ = {{index, term}};
  memberships_.clear();
  membership_ = memberships_.emplace(index, std::move(membership)).first;
  tail_.clear();
  tail_bytes_ = 0;
  sizes_ = {};
  fetched_ = EntryRun();
  ++resets_;
  // `index` counts as synced at once: after a crash, the store causes the same reset again.
  for (Position& position : syncing_) position.last = index;
  written_.last = synced_.last = index;
}

void Log::CommitTo(Index index) {
  CHECK(index <= last_);
  if (index <= commit_) return;
  commit_ = index;
  membership_ = std::prev(memberships_.upper_bound(commit_));
}

Slice Log::Read(Index first, Index last) {
  CHECK(first > snapshot_index_);
  CHECK(first <= last);
  CHECK(last <= last_);
  if (first >= tail_first()) {
    const auto run = std::partition_point(
        tail_.begin(), tail_.end(), [&](const EntryRun& each) { return each.last() < first; });
    return run->Read(first, last);
  }
  if (fetched_.Holds(first)) {
    std::erase(fetch_requests_, first);
    return fetched_.Read(first, last);
  }
  if (fetch_requests_.size() < kFetchRequestsMax &&
      std::find(fetch_requests_.begin(), fetch_requests_.end(), first) == fetch_requests_.end()) {
    fetch_requests_.push_back(first);
  }
  return {};
}

std::optional<Index> Log::TakeFetchRequest() {
  while (!fetch_requests_.empty()) {
    const Index first = fetch_requests_.front();
    fetch_requests_.pop_front();
    if (first > snapshot_index_ && first < tail_first()) return first;
  }
  return std::nullopt;
}

void Log::EvictBefore(Index needed) {
  if (!fetched_.empty()) fetched_ = EntryRun();
  while (tail_bytes_ > kTailKeptBytes && tail_.front().last() <= synced() &&
         (tail_.front().last() < needed || tail_bytes_ > kTailCachedBytesMax)) {
    PopTailFront();
  }
}

void Log::PopTailFront() {
  tail_bytes_ -= tail_.front().size_bytes();
  tail_.pop_front();
}

void Log::PopTailBack() {
  tail_bytes_ -= tail_.back().size_bytes();
  tail_.pop_back();
}

bool Log::HasUnwrittenState() const {
  return written_.votes != votes_ || written_.truncations != truncations_ ||
         written_.resets != resets_ || written_.commit < membership_index();
}

Log::Unwritten Log::BeginSync(uint64_t sequence) {
  const bool reset = written_.resets != resets_;
  const Unwritten unwritten{.vote = written_.votes != votes_,
                            .snapshot_index = reset || written_.truncations != truncations_,
                            .reset = reset,
                            .first = written_.last + 1};
  written_ = {sequence, last_, commit_, votes_, truncations_, resets_};
  syncing_.push_back(written_);
  return unwritten;
}

void Log::OnSynced(uint64_t sequence) {
  for (; !syncing_.empty() && syncing_.front().sequence <= sequence; syncing_.pop_front()) {
    synced_ = syncing_.front();
  }
}

void Log::AbandonSyncs() {
  syncing_.clear();
  written_ = synced_;
}

void Log::CheckInvariants() const {
  CHECK(snapshot_index_ <= membership_index());
  CHECK(membership_index() <= commit_);
  CHECK(commit_ <= last_);
  CHECK(snapshot_index_ <= synced_.last);
  CHECK(synced_.last <= written_.last);
  CHECK(written_.last <= last_);
  CHECK(tail_first() <= synced_.last + 1);  // What is not on disk is in memory.
  CHECK(last_entry().term <= term_);
  CHECK(std::distance(membership_, memberships_.end()) <= 2);  // One change at a time.
}

}  // namespace bulkhead::raft
