#include "daemons/raft/member/snapshot_receiver.h"

#include <gtest/gtest.h>

#include "daemons/raft/member/snapshot_sender.h"
#include "tests/support/fake_port.h"
#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {
namespace {

class SnapshotReceiverTest : public testing::Test {
 protected:
  static constexpr MemberId kLeader{2};

  void Wait(Duration duration) {
    const TimePoint end = now_ + duration;
    while (now_ < end) {
      now_ += config_.heartbeat_interval;
      core_.SetTime(now_);
      receiver_.Advance();
    }
  }

  TimePoint now_{};

  test::FakePort port_;
  Surroundings world_;
  const Config config_{};
  const Ports ports_{.applier = &port_};
  Log log_{{.term = 2_term,
            .snapshot_index = 1_index,
            .last = 1_index,
            .terms = {{1_index, 1_term}},
            .memberships = {{1_index, Membership()}}}};
  Core core_{{.self = 1_id}, {}, log_, world_};
  const peerpb::Identity no_identity_;
  const Context context_{config_, world_, world_, ports_, log_, core_, no_identity_};
  ApplierLink applier_{context_};
  SnapshotReceiver receiver_{context_, applier_};
};

TEST_F(SnapshotReceiverTest, RepeatsALostAcceptanceButStillGivesUpOnASilentSender) {
  applier_.OnStore({.applied = {1_index, 1_term}, .format = 2});
  core_.Step(kLeader, CommitNotice{2_term});
  receiver_.On(kLeader,
               SnapshotBegin{.term = 2_term, .transfer = 7, .last_entry = {9_index, 2_term}});
  ASSERT_TRUE(receiver_.busy());
  world_.sent.clear();

  Wait(config_.election_timeout / 2);
  ASSERT_EQ(world_.sent.size(), 1);
  const auto repeated = std::get<SnapshotResponse>(world_.sent[0]);
  EXPECT_EQ(repeated.transfer, 7);
  EXPECT_EQ(repeated.store_format, 2);
  EXPECT_EQ(repeated.window, kSnapshotWindow);
  EXPECT_FALSE(repeated.done);
  EXPECT_FALSE(repeated.refused);

  Wait(kCatchUpPatience * config_.election_timeout);
  EXPECT_FALSE(receiver_.busy());
  EXPECT_TRUE(std::get<SnapshotResponse>(world_.sent.back()).refused);
  EXPECT_EQ(world_.failure, absl::OkStatus());
}

}  // namespace
}  // namespace bulkhead::raft
