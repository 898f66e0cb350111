#include "daemons/raft/member/snapshot_sender.h"

#include "tests/unit/raft/leader_rig.h"

namespace bulkhead::raft {
namespace {

using SnapshotSenderTest = LeaderRig;

TEST_F(SnapshotSenderTest, EveryPullNamesTheReceiversFormat) {
  SnapshotSender sender(context_, applier_, 1);
  core_.Step(kLearner, HeartbeatResponse{.term = core_.term(), .health = {.needs_snapshot = true}});
  sender.Send();
  ASSERT_EQ(port_.sent.size(), 1);
  const uint64_t transfer = port_.sent[0].View().As<ipc::SnapshotOpen>().transfer;
  port_.sent.clear();

  sender.OnOpened({transfer, Raw(log_.commit()), Raw(core_.term())});
  sender.On(kLearner, {.transfer = transfer, .store_format = 2});
  sender.Send();
  ASSERT_EQ(port_.sent.size(), kSnapshotWindow);
  for (const auto& pull : port_.sent)
    EXPECT_EQ(pull.View().As<ipc::SnapshotPull>().store_format, 2);
}

}  // namespace
}  // namespace bulkhead::raft
