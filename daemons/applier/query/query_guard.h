#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "daemons/applier/leader/token_keeper.h"
#include "daemons/applier/state/state_machine.h"

namespace bulkhead::applier {

// Checks the permissions of queries. A query is checked in the turn in which it takes its view of
// the store, so the permissions are exactly as new as the data.
class QueryGuard {
 public:
  QueryGuard(StateMachine& state, TokenKeeper& keeper) : state_(state), keeper_(keeper) {}

  // Whether the caller that the encoded ipcpb.Query names may ask it.
  absl::Status Check(std::string_view query) {
    return state_.auth().enabled() ? Enforce(query) : absl::OkStatus();
  }

  // For the kinds of query that are about auth itself. Call Answer straight after Check; it appends
  // the response, less its header.
  static bool Answers(uint64_t kind);
  absl::Status Answer(uint64_t kind, std::string_view body, std::string& response);

 private:
  absl::Status Enforce(std::string_view query);
  absl::Status CheckKind(uint64_t kind, std::string_view body);

  StateMachine& state_;
  TokenKeeper& keeper_;
  etcdserverpb::RangeRequest range_;  // Reused.
};

}  // namespace bulkhead::applier
