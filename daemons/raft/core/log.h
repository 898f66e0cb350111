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
// Kept even if unneeded, so that a new leader can bring followers up to date without the disk.
inline constexpr size_t kTailKeptBytes = 2 << 20;
// Past this, synced entries leave memory even if they are needed, and are read back.
inline constexpr size_t kTailCachedBytesMax = 32 << 20;
// Only unsynced entries can fill the tail. Then the log takes no more, on a leader or a follower.
inline constexpr size_t kTailBytesMax = 64 << 20;
// Committed entries stay on disk until the store has flushed them. With this much of them, the log
// takes no more either.
inline constexpr uint64_t kUnflushedBytesMax = uint64_t{1} << 30;

// All that Raft keeps on disk, as it will be once the writes under way are done, and how much of it
// is durable already. It holds the entries (snapshot_index, last]: the term of each, every
// membership, and the payloads of a recent tail. The store plays the part of the snapshot.
class Log {
 public:
  // What a disk holds.
  struct Contents {
    Term term{};
    MemberId vote{};
    Index commit{};
    Index snapshot_index{};
    Index last{};
    // Each by the index from which it holds, starting with the one at `snapshot_index`.
    std::map<Index, Term> terms = {{Index{0}, Term{0}}};
    std::map<Index, Membership> memberships = {{Index{0}, Membership()}};
    LogSizes sizes{};
  };

  explicit Log(Contents contents);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  Term term() const { return term_; }
  MemberId vote() const { return vote_; }
  // The term only rises, and a vote is never changed within a term.
  void SetTermAndVote(Term term, MemberId vote);

  // The last entry that has been dropped, because the store holds it.
  Index snapshot_index() const { return snapshot_index_; }
  EntryId snapshot() const { return IdAt(snapshot_index_); }
  Index last() const { return last_; }
  EntryId last_entry() const { return {last_, terms_.rbegin()->second}; }
  // 0 outside [snapshot_index, last].
  Term TermAt(Index index) const;
  EntryId IdAt(Index index) const { return {index, TermAt(index)}; }
  bool Contains(const EntryId& entry) const;
  // The highest index at which this log could match another log that holds `theirs`. Terms only
  // rise along a log, so this skips every entry of a later term.
  Index LastPossibleMatch(const EntryId& theirs) const;

  // A membership entry must be one that Membership::ParseChange accepts.
  void Append(const Entry& entry);
  // Drops the entries from `first` on, which must not be committed.
  void TruncateFrom(Index first);
  // Forgets the entries up to `index`, which must be committed and synced.
  void TruncatePrefix(Index index);
  // Forgets every entry and goes on after one that the store holds durably.
  void Reset(const EntryId& snapshot, Membership membership);

  Index commit() const { return commit_; }
  void CommitTo(Index index);

  // The membership in force is the last that is known to be committed. That departs from the
  // thesis, where it is the last in the log. It is safe because Append keeps it at most one change
  // behind the log. Suppose that an entry was committed under membership number n, and a candidate
  // uses m:
  // - If m is within one of n, their quorums overlap, and the election restriction applies as
  // usual.
  // - If m > n + 1, the candidate holds change n + 2, which follows the entry.
  // - If m < n - 1, the candidate lacks change m + 2. That change is on a quorum of m + 1, which
  //   overlaps every quorum of m, so the candidate cannot win.
  // The same cases show that two candidates cannot both win a term.
  const Membership& membership() const { return membership_->second; }
  // Its entry, or the snapshot if that is later.
  Index membership_index() const { return membership_->first; }
  EntryId membership_entry() const { return IdAt(membership_index()); }
  const Membership& snapshot_membership() const { return memberships_.begin()->second; }
  // Committed or not. `index` must not be below the snapshot.
  const Membership& MembershipAt(Index index) const {
    return std::prev(memberships_.upper_bound(index))->second;
  }
  bool has_uncommitted_membership() const { return memberships_.rbegin()->first > commit_; }

  // ---- Payloads ----

  // Some of the entries [first, last], from `first` on, valid until the log changes. If they are
  // not in memory the slice is empty and a fetch is requested: try again after AddFetched.
  Slice Read(Index first, Index last);
  // The start of a run to fetch from disk. It ends before tail_first().
  std::optional<Index> TakeFetchRequest();
  Index tail_first() const { return tail_.empty() ? last_ + 1 : tail_.front().first(); }
  // Makes fetched entries readable until the next EvictBefore.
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
    Index first{};  // The entries from here on.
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

  void CheckInvariants() const;

 private:
  // How far the disk is, or will be. Votes, prefix truncations and resets are counted.
  struct Position {
    uint64_t sequence = 0;
    Index last{};
    Index commit{};
    uint64_t votes = 0;
    uint64_t truncations = 0;
    uint64_t resets = 0;
  };

  bool HasUnwrittenState() const;
  void PopTailFront();
  void PopTailBack();

  Term term_;
  MemberId vote_;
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
  Index flushed_{};
  EntryRun fetched_;
  std::deque<Index> fetch_requests_;  // About one for each reader.

  uint64_t votes_ = 0;  // Counts the changes of the term or the vote.
  uint64_t truncations_ = 0;
  uint64_t resets_ = 0;
  Position written_;
  std::deque<Position> syncing_;
  Position synced_;
};

}  // namespace bulkhead::raft
