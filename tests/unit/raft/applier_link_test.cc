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
  applier_.OnProgress(progress);
  Wait(2 * config_.disk_stall_timeout);
  EXPECT_TRUE(applier_.wait().Stalled(config_.disk_stall_timeout));
}

}  // namespace
}  // namespace bulkhead::raft
