#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "daemons/applier/compaction/background_hash.h"
#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/note.pb.h"

namespace bulkhead::applier {

// This member's running digest: its recent values, the hash of the state at its start, and whether
// the member has been found to differ from the majority.
class DigestKeeper {
 public:
  // Far more entries than can be applied while a question is on its way.
  static constexpr size_t kValuesKept = 1 << 16;

  DigestKeeper(Host& host, StateMachine& state)
      : host_(host), state_(state), store_(state.store()) {}

  // The store has just been read from disk.
  void OnLoaded();
  // After each entry.
  void OnApplied();
  // Call it at the end of each turn.
  void OnTurnEnd();

  // Whether this member lacks a start hash and is not computing it, so that the leader must start a
  // new digest.
  bool needs_start() const;
  // The digest as it was after the applied entry `index`. Nothing if that was too long ago, or
  // before the start. The value last asked for is kept however old it gets, for
  // CompareWithMajority.
  std::optional<notepb::Digest> At(uint64_t index);

  bool diverged() const { return digest().diverged_at != 0; }
  // Whether this process has seen its digest equal the majority's.
  bool has_matched() const { return matched_start_ != 0 && !diverged(); }
  // `evidence` is for the log.
  void MarkDiverged(const char* evidence);
  // Compares this member with what a majority had after an entry that has been applied.
  void CompareWithMajority(const notepb::Digest& majority);

 private:
  const RunningDigest& digest() const { return store_.progress().digest; }
  void BeginStartHash();

  Host& host_;
  StateMachine& state_;
  Store& store_;
  std::deque<uint64_t> values_;  // After consecutive entries, up to the last applied.
  notepb::Digest last_asked_;
  uint64_t matched_start_ = 0;  // The start index for which a match was last logged.
  std::optional<BackgroundHash> start_hash_;
};

}  // namespace bulkhead::applier
