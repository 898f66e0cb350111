#include "daemons/applier/query/entry_results.h"

namespace bulkhead::applier {

void EntryResults::Send(const StateMachine::Outcome& outcome, Response& response) {
  if (!front_ends_.AdmitResult(outcome.session)) return;
  using HeaderKind = StateMachine::Outcome::HeaderKind;
  const Requester requester{outcome.session, outcome.request};
  const Header header =
      raft_.MakeHeader(outcome.header == HeaderKind::kWhole ? store_.revision() : 0);
  if (!outcome.status.ok()) {
    front_ends_.SendError(requester, outcome.status);
  } else if (outcome.header == HeaderKind::kNone) {
    front_ends_.Send(requester, Output::Response({}));
  } else if (outcome.compaction && outcome.compaction->physical) {
    RespondAfterPurge(requester);
  } else if (response.has_gaps()) {
    reads_.StartResult(requester, response.TakeJob(header, /*took_effect=*/true));
  } else {
    front_ends_.Respond(requester, header, response.bytes());
  }
}

void EntryResults::RespondAfterPurge(const Requester& requester) {
  const auto respond = [this, requester] {
    front_ends_.Respond(requester, raft_.MakeHeader(store_.revision()), {});
  };
  front_ends_.Send(requester, {.kind = ipc::Result::kApplied});
  if (!compactor_.AfterPurge(respond)) {
    front_ends_.SendError(
        requester,
        absl::ResourceExhaustedError("bulkhead: the compaction took effect, but too many requests "
                                     "are already waiting for its deletions"));
  }
}

}  // namespace bulkhead::applier
