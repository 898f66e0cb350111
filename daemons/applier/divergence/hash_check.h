#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemons/applier/compaction/background_hash.h"
#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/divergence/digest_keeper.h"
#include "daemons/applier/divergence/majority.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/note.pb.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// Compares this member's history with the others', and answers when they do the same. A leader does
// so periodically and after each compaction, raises CORRUPT, and tells the members outside the
// majority to stop serving. A starting member may do so once, and stops if it differs.
class HashCheck {
 public:
  HashCheck(Host& host, const Config& config, uint64_t session, const RaftLink& raft,
            StateMachine& state, const Compactor& compactor, DigestKeeper& digest);

  // Whether clients must wait for the initial check.
  bool holds_clients() const { return initial_pending_; }

  void OnNote(uint64_t from, const notepb::Note& note);
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now, bool replayed, bool leading);

 private:
  enum class Kind : uint8_t { kInitial, kPeriodic, kCompaction };

  struct Round {
    Kind kind{};
    notepb::HashQuestion question;
    std::optional<BackgroundKvHash> own;
    Answers hashes;
    std::vector<uint64_t> etcds;              // The members among those that run etcd.
    bool has_variants = false;                // See KvHash.
    std::map<uint64_t, TimePoint> waits_for;  // Each member's deadline, which WORKING extends.
    TimePoint ask_at;
    bool all_answered = true;
  };

  // The hash being computed for one member's latest question.
  struct Task {
    uint64_t token = 0;
    std::optional<BackgroundKvHash> hash;
  };

  void Begin(Kind kind, TimePoint now);
  TimePoint Advance(TimePoint now);
  void Conclude();
  void ReportMismatch(uint64_t member);
  void OnAnswer(uint64_t from, const notepb::HashAnswer& answer);
  notepb::HashAnswer::Result Answer(uint64_t from, const notepb::HashQuestion& question,
                                    uint32_t& hash);

  Host& host_;
  const Config& config_;
  const RaftLink& raft_;
  StateMachine& state_;
  const Compactor& compactor_;
  DigestKeeper& digest_;
  uint64_t token_;
  bool initial_pending_;
  TimePoint periodic_due_;
  TimePoint compaction_due_;
  int64_t checked_compaction_ = 0;
  std::unique_ptr<Round> round_;
  std::map<uint64_t, Task> tasks_;
};

}  // namespace bulkhead::applier
