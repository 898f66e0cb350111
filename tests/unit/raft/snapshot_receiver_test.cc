#include "daemons/raft/member/snapshot_receiver.h"

#include <gtest/gtest.h>

#include "daemons/raft/member/snapshot_sender.h"
#include "tests/support/fake_port.h"

namespace bulkhead::raft {
namespace {

class SnapshotReceiverTest : public testing::Test, private Host, private Network {
 protected:
  static constexpr Id kLeader = 2;

  void Wait(Duration duration) {
    const TimePoint end = now_ + duration;
    while (now_ < end) {
      now_ += config_.heartbeat_interval;
      core_.SetTime(now_);
      receiver_.Advance();
    }
  }

  TimePoint now_{};
  std::vector<Message> replies_;
  test::FakePort port_;
  const Config config_{};
  const Ports ports_{.applier = &port_};
  Log log_{{.term = 2,
            .snapshot_index = 1,
            .last = 1,
            .terms = {{1, 1}},
            .memberships = {{1, Membership()}}}};
  Core core_{{.self = 1}, {}, log_, *this};
  const Context context_{config_, *this, *this, ports_, log_, core_};
  ApplierLink applier_{context_};
  SnapshotReceiver receiver_{context_, applier_};

 private:
  TimePoint Now() const override { return now_; }
  uint64_t BulkBytesReceived(Id /*peer*/) const override { return 0; }
  void HandedOver() override {}
  void Fail(const absl::Status& reason) override { ADD_FAILURE() << reason; }
  void Retire(const absl::Status& /*reason*/) override {}
  void Send(Id /*to*/, const Message& message) override {
    if (message.kind == Kind::kSnapshotReply) replies_.push_back(message);
  }
  bool HasRoom(Id /*to*/) const override { return true; }
  void Connect(const peerpb::Hello& /*hello*/, const PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(Id /*peer*/) const override { return 0; }
  void Redial(Id /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}
};

TEST_F(SnapshotReceiverTest, RepeatsALostAcceptanceButStillGivesUpOnASilentSender) {
  applier_.OnStore({.index = 1});
  core_.Step(kLeader, {.kind = Kind::kCommit, .term = 2});
  receiver_.OnBegin(kLeader,
                    {.kind = Kind::kSnapshotBegin, .term = 2, .index = 9, .log_term = 2, .id = 7});
  ASSERT_TRUE(receiver_.busy());
  replies_.clear();

  Wait(config_.election_timeout / 2);
  ASSERT_EQ(replies_.size(), 1);
  EXPECT_EQ(replies_[0].id, 7);
  EXPECT_EQ(replies_[0].flags, 0);

  Wait(kCatchUpPatience * config_.election_timeout);
  EXPECT_FALSE(receiver_.busy());
  EXPECT_TRUE(replies_.back().Has(kRejected));
}

}  // namespace
}  // namespace bulkhead::raft
