#include "daemons/raft/member/wal_link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/fake_port.h"

namespace bulkhead::raft {
namespace {

using ipc::Type;
using testing::ElementsAre;

// A log whose entries 2 to 4 are on disk only, and are not known to be committed.
class WalLinkTest : public testing::Test, private Host, private Network {
 protected:
  template <typename T>
  void Tell(const T& header, std::string_view payload = {}) {
    link_.OnMessage({T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  std::vector<Type> Turn() {
    port_.sent.clear();
    link_.Send();
    std::vector<Type> types;
    types.reserve(port_.sent.size());
    for (const auto& sent : port_.sent) types.push_back(sent.type);
    return types;
  }

  void Restart(Index last_index) {
    link_.OnDetach();
    EXPECT_THAT(Turn(), ElementsAre());
    ipcpb::LogState state;
    state.set_identity("identity");
    state.set_last_index(last_index);
    Tell(ipc::LogState{}, state.SerializeAsString());
  }

  absl::Status failure_;
  test::FakePort port_;
  Config config_;
  const Ports ports_{.wal = &port_};
  const peerpb::Identity identity_;
  Log log_{{.term = 2,
            .snapshot_index = 1,
            .last = 4,
            .terms = {{1, 1}},
            .memberships = {{1, Membership()}}}};
  Core core_{{.self = 1}, {}, log_, *this};
  const Context context_{config_, *this, *this, ports_, log_, core_};
  WalLink link_{context_, identity_, {}};

 private:
  TimePoint Now() const override { return {}; }
  uint64_t BulkBytesReceived(Id /*peer*/) const override { return 0; }
  void HandedOver() override {}
  void Fail(const absl::Status& reason) override { failure_ = reason; }
  void Retire(const absl::Status& /*reason*/) override {}
  void Send(Id /*to*/, const Message& /*message*/) override {}
  bool HasRoom(Id /*to*/) const override { return false; }
  void Connect(const peerpb::Hello& /*hello*/, const PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(Id /*peer*/) const override { return 0; }
  void Redial(Id /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}
};

TEST_F(WalLinkTest, WritesTheTermBeforeItsEntriesAndTheCommitAfterThem) {
  log_.SetVote(3, 0);
  log_.Append({.term = 3});
  log_.CommitTo(5);
  port_.backlog = 1;
  EXPECT_THAT(Turn(), ElementsAre());
  port_.backlog = 0;
  ASSERT_THAT(Turn(),
              ElementsAre(Type::kSaveHardState, Type::kEntry, Type::kSaveHardState, Type::kSync));
  EXPECT_LT(port_.sent[0].View().As<ipc::SaveHardState>().commit, 5);
  EXPECT_EQ(port_.sent[2].View().As<ipc::SaveHardState>().commit, 5);
}

TEST_F(WalLinkTest, ANewWriterIsSentWhatWasNotAcknowledged) {
  log_.Append({.term = 2});
  Turn();
  Restart(5);
  EXPECT_EQ(log_.synced(), 4);
  EXPECT_THAT(Turn(), testing::Contains(Type::kEntry));
  Tell(ipc::Synced{.sequence = port_.sent.back().View().As<ipc::Sync>().sequence});
  EXPECT_EQ(log_.synced(), 5);
  EXPECT_TRUE(failure_.ok());

  Restart(4);
  EXPECT_TRUE(absl::IsDataLoss(failure_));
}

TEST_F(WalLinkTest, EntriesReplacedWhileTheyWereBeingReadAreNotUsed) {
  ASSERT_TRUE(log_.Read(2, 2).empty());
  ASSERT_THAT(Turn(), ElementsAre(Type::kReadLog));
  for (Index index = 2; index <= 4; ++index) Tell(ipc::Entry{.index = index, .term = 1}, "old");
  log_.TruncateFrom(3);
  log_.Append({.term = 2, .payload = "new"});
  log_.Append({.term = 2, .payload = "new"});
  Tell(ipc::ReadLogDone{});
  EXPECT_TRUE(log_.Read(2, 4).empty());
  ASSERT_THAT(Turn(), testing::Contains(Type::kReadLog));
  Tell(ipc::Entry{.index = 2, .term = 1}, "old");
  Tell(ipc::ReadLogDone{});
  EXPECT_EQ(log_.Read(2, 4).last, 2);
}

}  // namespace
}  // namespace bulkhead::raft
