#include "daemons/raft/member/wal_link.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/fake_port.h"
#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {
namespace {

using ipc::Type;
using testing::ElementsAre;

// A log whose entries 2 to 4 are on disk only, and are not known to be committed.
class WalLinkTest : public testing::Test {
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

  void Restart(uint64_t last_index) {
    link_.OnDetach();
    EXPECT_THAT(Turn(), ElementsAre());
    ipcpb::LogState state;
    state.set_identity("identity");
    state.set_last_index(last_index);
    Tell(ipc::LogState{}, state.SerializeAsString());
  }

  test::FakePort port_;
  Surroundings world_;
  Config config_;
  const Ports ports_{.wal = &port_};
  const peerpb::Identity identity_;
  Log log_{{.term = 2_term,
            .snapshot_index = 1_index,
            .last = 4_index,
            .terms = {{1_index, 1_term}},
            .memberships = {{1_index, Membership()}}}};
  Core core_{{.self = 1_id}, {}, log_, world_};
  const Context context_{config_, world_, world_, ports_, log_, core_, identity_};
  WalLink link_{context_, identity_, {}};
};

TEST_F(WalLinkTest, WritesTheTermBeforeItsEntriesAndTheCommitAfterThem) {
  log_.SetTermAndVote(3_term, kNoMember);
  log_.Append({.term = 3_term});
  log_.CommitTo(5_index);
  port_.backlog = 1;
  EXPECT_THAT(Turn(), ElementsAre());
  port_.backlog = 0;
  ASSERT_THAT(Turn(),
              ElementsAre(Type::kSaveHardState, Type::kEntry, Type::kSaveHardState, Type::kSync));
  EXPECT_LT(port_.sent[0].View().As<ipc::SaveHardState>().commit, 5);
  EXPECT_EQ(port_.sent[2].View().As<ipc::SaveHardState>().commit, 5);
}

TEST_F(WalLinkTest, ANewWriterIsSentWhatWasNotAcknowledged) {
  log_.Append({.term = 2_term});
  Turn();
  Restart(5);
  EXPECT_EQ(log_.synced(), 4_index);
  EXPECT_THAT(Turn(), testing::Contains(Type::kEntry));
  Tell(ipc::Synced{.sequence = port_.sent.back().View().As<ipc::Sync>().sequence});
  EXPECT_EQ(log_.synced(), 5_index);
  EXPECT_TRUE(world_.failure.ok());

  Restart(4);
  EXPECT_TRUE(absl::IsDataLoss(world_.failure));
}

TEST_F(WalLinkTest, EntriesReplacedWhileTheyWereBeingReadAreNotUsed) {
  ASSERT_TRUE(log_.Read(2_index, 2_index).empty());
  ASSERT_THAT(Turn(), ElementsAre(Type::kReadLog));
  for (uint64_t index = 2; index <= 4; ++index) Tell(ipc::Entry{.index = index, .term = 1}, "old");
  log_.TruncateFrom(3_index);
  log_.Append({.term = 2_term, .payload = "new"});
  log_.Append({.term = 2_term, .payload = "new"});
  Tell(ipc::ReadLogDone{});
  EXPECT_TRUE(log_.Read(2_index, 4_index).empty());
  ASSERT_THAT(Turn(), testing::Contains(Type::kReadLog));
  Tell(ipc::Entry{.index = 2, .term = 1}, "old");
  Tell(ipc::ReadLogDone{});
  EXPECT_EQ(log_.Read(2_index, 4_index).last, 2_index);
}

}  // namespace
}  // namespace bulkhead::raft
