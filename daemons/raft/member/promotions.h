#pragma once

#include <map>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/proposals.h"

namespace bulkhead::raft {

// A leader's promotion of the learners that were added with --auto-promote. As in the thesis
// (4.2.1), a learner catches up in rounds, and is ready once a round takes less than an election
// timeout. Here a round ends when its store, and not only its log, has the round's last entry.
class Promotions {
 public:
  Promotions(const Context& context, Proposals& proposals)
      : context_(context), proposals_(proposals) {}

  void Advance();

 private:
  struct Round {
    Index last{};
    TimePoint began;
  };

  bool HasCaughtUp(MemberId id, const Progress& progress);
  void Promote(MemberId id, const Leader& leader);

  const Context& context_;
  Proposals& proposals_;
  std::map<MemberId, Round> rounds_;
};

}  // namespace bulkhead::raft
