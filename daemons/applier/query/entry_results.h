#pragma once

#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/query/read_scheduler.h"
#include "daemons/applier/state/state_machine.h"

namespace bulkhead::applier {

// Sends the result of an applied entry to the front end that proposed it.
class EntryResults {
 public:
  EntryResults(const RaftLink& raft, const Store& store, FrontEnds& front_ends,
               ReadScheduler& reads, Compactor& compactor)
      : raft_(raft), store_(store), front_ends_(front_ends), reads_(reads), compactor_(compactor) {}

  // Takes what StateMachine::Continue returned, before the next entry is applied. Does nothing if
  // no front end of this member waits for the entry. A result that has ranges to read, or waits for
  // a purge, may be completed in a later turn.
  void Send(const StateMachine::Outcome& outcome, Response& response);

 private:
  void RespondAfterPurge(const Requester& requester);

  const RaftLink& raft_;
  const Store& store_;
  FrontEnds& front_ends_;
  ReadScheduler& reads_;
  Compactor& compactor_;
};

}  // namespace bulkhead::applier
