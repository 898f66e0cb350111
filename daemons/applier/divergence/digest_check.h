#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "daemons/applier/divergence/digest_keeper.h"
#include "daemons/applier/divergence/majority.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/state/cluster.h"
#include "proto/bulkhead/note.pb.h"

namespace bulkhead::applier {

// Compares the members' running digests. In each round the leader asks every member for its digest
// after one entry. With the next question it tells them what the majority had, and each member
// judges itself by that, so one that answered too late is checked too. A round also shows
// whether the cluster can do without the store of a member that wants to rebuild it.
class DigestCheck {
 public:
  static constexpr Duration kRoundTime = std::chrono::seconds(2);

  DigestCheck(const RaftLink& raft, const Store& store, const Cluster& cluster,
              DigestKeeper& keeper)
      : raft_(raft), store_(store), cluster_(cluster), keeper_(keeper) {}

  void OnNote(uint64_t from, const notepb::Note& note);
  // After each entry.
  void OnApplied();
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now, bool leading);

 private:
  using Menders = std::map<uint64_t, uint64_t>;  // The token of each member's MendQuestion.

  struct Round {
    notepb::Digest own;
    std::map<uint64_t, notepb::Digest> answers;  // By member, without the leader's.
    Menders menders;                             // Who asked before it began.
  };

  // Returns the majority's digest, if there is one.
  std::optional<notepb::Digest> Conclude(Round& round);
  void AnswerMenders(const Round& round, const Answers& values, const Answers& start_hashes) const;
  void OnSplit(uint64_t index, bool all_answered);
  bool NeedsStart(const Round& round) const;
  void Ask(const std::optional<notepb::Digest>& majority);

  const RaftLink& raft_;
  const Store& store_;
  const Cluster& cluster_;
  DigestKeeper& keeper_;

  // As leader.
  std::optional<Round> round_;
  Menders menders_;
  TimePoint next_round_ = TimePoint::min();
  int split_rounds_ = 0;  // Consecutive rounds in which members differed with no majority.

  // As follower: these wait until their entries have been applied.
  std::optional<notepb::Digest> majority_;
  uint64_t requester_ = 0;
  uint64_t asked_index_ = 0;
};

}  // namespace bulkhead::applier
