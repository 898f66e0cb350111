#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "daemons/raft/core/entries.h"
#include "daemons/raft/core/log_sizes.h"
#include "daemons/raft/core/membership.h"

namespace bulkhead::raft {

// The tail is made of buffers of this size, each of which is at most one append.
inline constexpr size_t kTailRunBytes = 64 << 10;
// Kept though nobody needs it, so that a new leader can level its followers without the disk.
inline constexpr size_t kTailKeptBytes = 2 << 20;
// Past this, synced entries leave memory even if they are needed, and are read back.
inline constexpr size_t kTailCachedBytesMax = 32 << 20;
// Only unsynced entries can fill the tail. Then a leader refuses proposals and a follower appends.
inline constexpr size_t kTailBytesMax = 64 << 20;
// Committed entries stay on disk until the store has flushed them. With this much of them, a leader
// refuses proposals and a follower appends.
inline constexpr uint64_t kUnflushedBytesMax = uint64_t{1} << 30;

// All that Raft keeps on disk, as it will be once the writes under way are done, and how much of it
// is durable already. It holds the entries (mark, last]: the term of each, every membership, and
// the payloads of a recent tail.
class Log {
 public:
  // What a disk holds.
  struct Contents {
    Term term = 0;
    Id vote = 0;
    Index commit = 0;
    Index snapshot_index = 0;
    Index last = 0;
    // Each by the index from which it holds, starting with the one at the mark.
    std::map<Index, Term> terms = {{0, 0}};
    std::map<Index, Membership> memberships = {{0, Membership()}};
    LogSizes sizes{};
  };

  explicit Log(Contents contents);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  Term term() const { return term_; }
  Id vote() const { return vote_; }
  void SetVote(Term term, Id vote);

  Index snapshot_index() const { return snapshot_index_; }
  Index last() const { return last_; }
  Term last_term() const { return terms_.rbegin()->second; }
  // 0 outside [mark, last].
  Term TermAt(Index index) const;
  bool Matches(Index index, Term term) const;
  // The highest index up to `index` that could match a log whose entry there has at most `term`.
  Index LastPossibleMatch(Index index, Term term) const;

  // A membership entry must be one that Membership::ParseChange accepts.
  void Append(const Entry& entry);
  // Requires first > commit().
  void TruncateFrom(Index first);
  // Forgets the entries up to `index`, which must be committed and synced.
  void TruncatePrefix(Index index);
  // Forgets every entry and goes on after one that the store holds durably.
  void Reset(Index index, Term term, Membership membership);

  Index commit() const { return commit_; }
  void CommitTo(Index index);
  // The last committed membership, which is the one in force, and its index (at least the mark).
  const Membership& membership() const { return membership_->second; }
  Index membership_index() const { return membership_->first; }
  const Membership& snapshot_membership() const { return memberships_.begin()->second; }
  bool has_uncommitted_membership() const { return memberships_.rbegin()->first > commit_; }

  // ---- Payloads ----

  // Some of the entries [first, last], from `first` on, valid until the log changes. If they are
  // not in memory the slice is empty and they become wanted: try again after Lend.
  Slice Read(Index first, Index last);
  // The start of a run to fetch from disk. It ends before tail_first().
  std::optional<Index> TakeFetchRequest();
  Index tail_first() const { return tail_.empty() ? last_ + 1 : tail_.front().first(); }
  // Makes fetched entries readable until the next Trim.
  void AddFetched(EntryRun run) { fetched_ = std::move(run); }
  // Frees memory, sparing if it can the entries from `needed` on.
  void EvictBefore(Index needed);
  bool full() const { return tail_bytes_ >= kTailBytesMax; }
  uint64_t bytes_appended() const { return bytes_appended_; }
  const LogSizes& sizes() const { return sizes_; }
  // The store durably holds the entries up to here.
  void SetFlushed(Index index) { flushed_ = index; }
  bool HasRoom() const { return !full() && sizes_.Between(flushed_, commit_) < kUnflushedBytesMax; }

  // ---- Durability ----

  // What the disk has not been given yet.
  struct Unwritten {
    bool vote = false;
    bool snapshot_index = false;
    bool reset = false;
    Index first = 0;  // The entries from here on.
  };

  // The commit index alone is worth a sync only when it passes a change of membership.
  bool NeedsSync() const { return written_.last < last_ || HasUnwrittenState(); }
  // The caller writes these and the commit index, and reports with `sequence` once they are synced.
  Unwritten BeginSync(uint64_t sequence);
  void OnSynced(uint64_t sequence);
  // No sync under way will be reported, so all that they covered becomes unwritten.
  void AbandonSyncs();

  Index synced() const { return synced_.last; }
  bool vote_synced() const { return synced_.votes == votes_; }
  bool reset_synced() const { return synced_.resets == resets_; }
  bool membership_synced() const { return synced_.commit >= membership_index(); }

 private:
  // How far the disk is, or will be. Votes, cuts and resets are counted.
  struct Position {
    uint64_t sequence = 0;
    Index last = 0;
    Index commit = 0;
    uint64_t votes = 0;
    uint64_t cuts = 0;
    uint64_t resets = 0;
  };

  bool HasUnwrittenState() const;
  void PopTailFront();
  void PopTailBack();

  Term term_;
  Id vote_;
  Index commit_;
  Index snapshot_index_;
  Index last_;
  std::map<Index, Term> terms_;
  std::map<Index, Membership> memberships_;
  std::map<Index, Membership>::const_iterator membership_;

  std::deque<EntryRun> tail_;
  size_t tail_bytes_ = 0;
  uint64_t bytes_appended_ = 0;
  LogSizes sizes_;
  Index flushed_ = 0;
  EntryRun fetched_;
  std::deque<Index> fetch_requests_;  // About one for each reader.

  uint64_t votes_ = 0;
  uint64_t cuts_ = 0;
  uint64_t resets_ = 0;
  Position written_;
  std::deque<Position> syncing_;
  Position synced_;
};

}  // namespace bulkhead::raft
