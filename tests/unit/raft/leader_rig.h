#pragma once

#include <gtest/gtest.h>

#include "daemons/raft/member/applier_link.h"
#include "tests/support/fake_port.h"
#include "tests/unit/raft/core_rig.h"
#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {

// The only voter of its cluster, which leads one learner. The test plays the applier, which starts
// with every entry applied.
class LeaderRig : public testing::Test {
 protected:
  static constexpr MemberId kLearner{2};

  LeaderRig() {
    for (int turn = 0; turn < 4; ++turn) Turn();
    applier_.OnStore({.applied = log_.last_entry()});
    applier_.Advance();
    port_.sent.clear();
  }

  void Turn() {
    if (log_.NeedsSync()) log_.BeginSync(++syncs_);
    log_.OnSynced(syncs_);
    core_.Advance();
    core_.Send();
    applier_.Advance();
  }

  void Wait(Duration duration) {
    core_.SetTime(core_.now() + duration);
    Turn();
  }

  Index Commit(std::string_view payload) {
    core_.leader()->Propose(EntryKind::kNormal, payload, core_.self());
    Turn();
    return log_.commit();
  }

  test::FakePort port_;
  Surroundings world_;
  const Config config_{};
  const Ports ports_{.applier = &port_};
  Log log_{Founded(Members({1}, {Raw(kLearner)}))};
  Core core_{{.self = 1_id}, {}, log_, world_};
  const peerpb::Identity no_identity_;
  const Context context_{config_, world_, world_, ports_, log_, core_, no_identity_};
  ApplierLink applier_{context_};
  uint64_t syncs_ = 0;
};

}  // namespace bulkhead::raft
