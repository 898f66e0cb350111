#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>

#include "daemons/raft/member/environment.h"
#include "shared/config/config.h"

namespace bulkhead::raft {

inline constexpr uint32_t kIdentityVersion = 1;

absl::StatusOr<peerpb::Identity> ParseIdentity(const std::string& bytes);

// Works out who a member with an empty log is, from its flags and what its peers say. It writes
// nothing, so it can be abandoned at any point. It blocks to resolve hosts that two lists spell
// differently; the member has no heartbeats to send yet.
class Bootstrap {
 public:
  using IdsByName = std::map<std::string, uint64_t>;

  Bootstrap(const Config& config, Network& network, TimePoint now);

  void OnDescription(const std::string& url, const absl::StatusOr<peerpb::Description>& answer);
  // Empty while it is still asking.
  std::optional<absl::StatusOr<peerpb::Identity>> Advance(TimePoint now);
  TimePoint NextDeadline() const { return ask_due_; }

 private:
  void AskPeers();
  absl::StatusOr<peerpb::Identity> Found() const;
  absl::StatusOr<peerpb::Identity> Join() const;
  absl::Status CheckNeverRan(const peerpb::Identity& identity) const;
  void NoteAnswers(const IdsByName& ids, peerpb::Identity& identity) const;

  const Config& config_;
  Network& network_;
  const absl::Status flags_status_;
  const TimePoint started_;
  TimePoint ask_due_;
  size_t unanswered_ = 0;
  std::map<std::string, peerpb::Description> descriptions_;  // By URL.
  std::string last_problem_ = "--initial-cluster names no other member";
};

}  // namespace bulkhead::raft
