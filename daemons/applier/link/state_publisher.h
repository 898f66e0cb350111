#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "daemons/applier/auth/auth_store.h"
#include "daemons/applier/store/store.h"
#include "shared/ipc/applied_state.h"

namespace bulkhead::applier {

// Keeps the member's ipc::AppliedState up to date.
class StatePublisher {
 public:
  // `state` may be null.
  StatePublisher(const Store& store, AuthStore& auth, uint64_t session, ipc::AppliedState* state)
      : store_(store), auth_(auth), session_(session), state_(state) {}

  // A loaded store may differ in any way from the last.
  void OnLoaded() { last_.reset(); }

  // Call it after each entry and each load of the store, before anything of the new state is sent.
  void Publish() {
    if (state_ == nullptr) return;
    // An entry that issues a token changes the newest. One that only revokes changes the count.
    const Summary summary{auth_.enabled(),
                          auth_.revision(),
                          auth_.tokens().newest(),
                          auth_.tokens().all().size(),
                          store_.progress().untrusted_logins_up_to,
                          store_.progress().compact_revision};
    if (std::exchange(last_, summary) != summary) ++generation_;
    state_->Publish(session_, {store_.revision(), generation_});
  }

 private:
  using Summary = std::tuple<bool, uint64_t, uint64_t, size_t, uint64_t, int64_t>;

  const Store& store_;
  AuthStore& auth_;
  const uint64_t session_;
  ipc::AppliedState* const state_;
  std::optional<Summary> last_;
  uint64_t generation_ = 0;
};

}  // namespace bulkhead::applier
