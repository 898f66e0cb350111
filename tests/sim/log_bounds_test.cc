// The log's bounds in bytes, with entries too large for its bounds in entries to be of use.

#include "daemons/frontend/backend/admission.h"
#include "daemons/raft/member/log_retention.h"
#include "proto/etcd/log_entry.pb.h"
#include "tests/sim/scenario.h"

namespace bulkhead::sim {
namespace {

constexpr uint64_t kEntryBytes = 1 << 20;
constexpr uint64_t kSlack = 3 * raft::LogSizes::kSpanBytes / kEntryBytes;

class LogBoundsTest : public RaftScenarioTest {
 protected:
  LogBoundsTest() {
    config_.snapshot_count = Config().snapshot_count;
    config_.snapshot_catchup_entries = Config().snapshot_catchup_entries;
  }

  // A large entry that leaves nothing in the store.
  static uint64_t ProposeLarge(Machine& machine) {
    etcdserverpb::InternalRaftRequest request;
    request.mutable_delete_range()->set_key(std::string(kEntryBytes, '!'));
    return machine.Write(request);
  }

  // Returns how many it took.
  uint64_t ProposeUntilShed(Machine& machine, uint64_t limit) {
    for (uint64_t taken = 0; taken < limit; ++taken) {
      const uint64_t write = ProposeLarge(machine);
      // The front end lets only so much run at once, until it times out.
      cluster().RunFor(300ms);
      if (machine.ResultOf(write) == frontend::ShedWrite()) return taken;
    }
    return limit;
  }
};

TEST_F(LogBoundsTest, WhatIsKeptForCatchUpIsBoundedAcrossRestarts) {
  Found(1);
  Machine& machine = leader();
  constexpr uint64_t kKept = raft::kCatchUpBytesMax / kEntryBytes;
  for (uint64_t i = 1; i <= kKept + 80; ++i) {
    ASSERT_TRUE(Applied(ProposeLarge(machine), 5s));
    cluster().RunFor(100ms);
    if (i % 112 != 0) continue;
    machine.Kill();
    machine.Start();
  }
  cluster().RunFor(2s);
  const Index kept = machine.store.flushed - machine.disk.synced.mark;
  EXPECT_GE(kept, kKept - kSlack);
  EXPECT_LE(kept, kKept + 2 * kSlack);
}

TEST_F(LogBoundsTest, WritesAreShedWhileTooManyBytesWaitForTheApplier) {
  Found(3);
  Machine& machine = Follower();  // A leader would hold writes long before this bound.
  machine.Pause(ipc::Component::kApply, true);
  constexpr uint64_t kMax = raft::kUnappliedBytesMax / kEntryBytes;
  EXPECT_THAT(ProposeUntilShed(machine, 2 * kMax),
              testing::AllOf(testing::Ge(kMax - kSlack), testing::Le(kMax + kSlack)));
  machine.Pause(ipc::Component::kApply, false);
  cluster().RunFor(5s);
  EXPECT_EQ(AnswerTo(machine, machine.Propose()), absl::OkStatus());
}

}  // namespace
}  // namespace bulkhead::sim
