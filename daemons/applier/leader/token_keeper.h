#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "daemons/applier/auth/tokens.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/store/host.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/bulkhead/note.pb.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// Tracks when each simple token was last used. The leader expires tokens through the log, as it
// does leases, so an expired token stays expired across restarts. The leader sees writes as it
// applies them, and the other members' front ends report the tokens used for reads.
//
// It also revokes "untrusted" tokens: see Progress::untrusted_logins_up_to.
class TokenKeeper {
 public:
  // How many tokens each kind of work handles in one turn.
  static constexpr size_t kSlice = 1024;

  TokenKeeper(Host& host, const Config& config, const Store& store, const Tokens& tokens,
              const RaftLink& raft);

  // `report` is for a use that the leader does not see for itself.
  void OnUsed(uint64_t index, bool report);
  logpb::TokenList TakeReport();
  void OnReport(const logpb::TokenList& report);
  void OnNote(const notepb::Note& note);

  // Whether to refuse a token although it is in the table. A member without a leader hears of no
  // expiry, so it goes by the uses that it has seen. An untrusted token is refused too, since other
  // members may lack it, and a write that presented it would apply on some members only.
  bool IsOverdue(uint64_t index) const;

  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now, bool leading);

 private:
  struct Use {
    TimePoint at;
    uint64_t report = 0;   // The number of the last report that names it.
    bool is_seen = false;  // Otherwise `at` is only when a sweep found the token.
  };

  void NoteReported(size_t count);
  void SweepSlice(TimePoint now);
  void Expire(const logpb::TokenList& tokens) const;
  uint64_t untrusted_up_to() const { return store_.progress().untrusted_logins_up_to; }
  bool HoldsUntrusted() const;
  void ReportUntrusted();

  Host& host_;
  const Duration ttl_;
  const Store& store_;
  const Tokens& tokens_;
  const RaftLink& raft_;
  absl::btree_map<uint64_t, Use> uses_;
  logpb::TokenList report_;
  uint64_t report_number_ = 1;
  std::vector<uint64_t> reported_;      // By other members, and not yet noted in `uses_`.
  std::optional<uint64_t> sweep_from_;  // Where the current pass over the tokens has got to.
  uint64_t distrusted_up_to_ = 0;       // The highest that any member has told this leader.
  TimePoint leading_since_ = TimePoint::max();
  TimePoint next_sweep_ = TimePoint::min();
  uint64_t reported_term_ = 0;  // The term whose leader was last told of untrusted tokens.
};

}  // namespace bulkhead::applier
