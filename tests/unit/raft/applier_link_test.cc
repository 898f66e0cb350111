#include "daemons/raft/member/applier_link.h"

#include "tests/unit/raft/leader_rig.h"

namespace bulkhead::raft {
namespace {

using ApplierLinkTest = LeaderRig;

TEST_F(ApplierLinkTest, AnEntryIsNoStallWhileItsSlicesGoOn) {
  ipc::ApplyProgress progress{.applied_index = Raw(Commit("long") - 1)};
  for (int i = 0; i < 100; ++i) {
    ++progress.slices;
    applier_.OnProgress(progress);
    Wait(100ms);
    ASSERT_FALSE(applier_.wait().Slow(config_.disk_stall_timeout));
  }
  EXPECT_TRUE(applier_.in_long_entry());
  applier_.OnProgress(progress);
  Wait(2 * config_.disk_stall_timeout);
  EXPECT_TRUE(applier_.wait().Stalled(config_.disk_stall_timeout));
}

TEST_F(ApplierLinkTest, LagIsTheAgeOfTheOldestUnappliedCommit) {
  const Index first = Commit("first");
  Wait(1s);
  const Index second = Commit("second");
  Wait(100ms);
  EXPECT_EQ(applier_.lag(), 1100ms);
  applier_.OnProgress({Raw(first)});
  EXPECT_EQ(applier_.lag(), 100ms);
  applier_.OnProgress({Raw(second)});
  EXPECT_EQ(applier_.lag(), 0ms);
}

TEST_F(ApplierLinkTest, ReplayingIsNoLag) {
  const EntryId stored = log_.last_entry();
  Commit("entry");
  Wait(1s);
  applier_.OnDetach();
  EXPECT_FALSE(applier_.lagging());
  applier_.OnStore({.applied = stored});
  Wait(1s);
  Wait(1s);
  EXPECT_FALSE(applier_.lagging());
}

}  // namespace
}  // namespace bulkhead::raft
