#include "daemons/raft/member/snapshot_sender.h"

#include "tests/unit/raft/leader_rig.h"

namespace bulkhead::raft {
namespace {

// A transfer to the learner is open, and awaits its acceptance.
class SnapshotSenderTest : public LeaderRig {
 protected:
  SnapshotSenderTest() {
    core_.Step(kLearner,
               HeartbeatResponse{.term = core_.term(), .health = {.needs_snapshot = true}});
    sender_.Send();
    transfer_ = port_.sent.at(0).View().As<ipc::SnapshotOpen>().transfer;
    port_.sent.clear();
    sender_.OnOpened({transfer_, Raw(log_.commit()), Raw(core_.term())});
  }

  // Answers pulls until no more come, and counts them.
  uint64_t AnswerPulls(size_t chunk_bytes = 1) {
    const std::string chunk(chunk_bytes, 'x');
    uint64_t answered = 0;
    for (sender_.Send(); answered < port_.sent.size(); sender_.Send()) {
      sender_.OnChunk({.transfer = transfer_}, chunk);
      ++answered;
    }
    port_.sent.clear();
    return answered;
  }

  SnapshotSender sender_{context_, applier_, 1};
  uint64_t transfer_ = 0;
};

TEST_F(SnapshotSenderTest, EveryPullNamesTheReceiversFormat) {
  sender_.On(kLearner, {.transfer = transfer_, .store_format = 2});
  sender_.Send();
  ASSERT_EQ(port_.sent.size(), kSnapshotPullsMax);
  for (const auto& pull : port_.sent)
    EXPECT_EQ(pull.View().As<ipc::SnapshotPull>().store_format, 2);
}

TEST_F(SnapshotSenderTest, KeepsToTheReceiversWindowAndToItsOwn) {
  EXPECT_EQ(AnswerPulls(), 0);
  sender_.On(kLearner, {.transfer = transfer_, .window = 10});
  EXPECT_EQ(AnswerPulls(), 10);
  sender_.On(kLearner, {.transfer = transfer_, .staged = 3, .window = 10});
  EXPECT_EQ(AnswerPulls(), 3);
  sender_.On(kLearner, {.transfer = transfer_, .staged = 1000, .window = 1000});
  EXPECT_EQ(AnswerPulls(), kSnapshotWindow);
}

TEST_F(SnapshotSenderTest, AReceiverThatNamesNoWindowGetsThatOfTheFirstRelease) {
  sender_.On(kLearner, {.transfer = transfer_});
  EXPECT_EQ(AnswerPulls(), 4);
}

TEST_F(SnapshotSenderTest, LargeChunksFillTheWindowSooner) {
  sender_.On(kLearner, {.transfer = transfer_, .window = kSnapshotWindow});
  EXPECT_EQ(AnswerPulls(kSnapshotWindowBytes / 5), 4 + kSnapshotPullsMax);
}

TEST_F(SnapshotSenderTest, PullsNothingWhileTheLinkIsFull) {
  sender_.On(kLearner, {.transfer = transfer_, .window = kSnapshotWindow});
  world_.has_room = false;
  EXPECT_EQ(AnswerPulls(), 0);
  world_.has_room = true;
  EXPECT_EQ(AnswerPulls(), kSnapshotWindow);
}

}  // namespace
}  // namespace bulkhead::raft
