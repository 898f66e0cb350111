#include "daemons/raft/member/reads.h"

#include <gmock/gmock.h>

#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/member/node.h"
#include "daemons/raft/protocol/wire_format.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/errors.h"
#include "tests/support/fake_port.h"
#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {
namespace {

using ipc::Component;

// The only member of its cluster, which leads, and whose other daemons are played by the test.
class ReadsTest : public testing::Test {
 protected:
  ReadsTest() {
    peerpb::Identity identity;
    identity.set_version(kIdentityVersion);
    identity.set_member_id(1);
    identity.set_instance_id(1);
    identity.set_founder(true);
    identity.mutable_first_membership()->add_members()->set_id(1);
    ipcpb::LogState state;
    state.set_identity(identity.SerializeAsString());
    node_.OnAttach({Component::kWal, 1}, wal_);
    node_.OnAttach({Component::kApply, 1}, applier_);
    node_.OnAttach({Component::kApi, 1}, front_end_);
    From(Component::kWal, ipc::LogState{}, state.SerializeAsString());
    From(Component::kApply, ipc::StoreState{});
    for (int turn = 0; turn < 4; ++turn) {
      node_.OnTurnEnd();
      From(Component::kWal, ipc::Synced{.sequence = UINT64_MAX});
    }
    applier_.sent.clear();
    front_end_.sent.clear();
  }

  ~ReadsTest() override { EXPECT_EQ(world_.failure, absl::OkStatus()); }

  template <typename T>
  void From(Component from, const T& header, std::string_view payload = {}) {
    node_.OnMessage({from, 1},
                    {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  void Commit(std::string_view payload) {
    From(Component::kApi, ipc::Propose{1, Raw(node_.log()->term())}, payload);
    node_.OnTurnEnd();
    From(Component::kWal, ipc::Synced{.sequence = UINT64_MAX});
    node_.OnTurnEnd();
  }

  std::vector<std::string> SentToApplier() const {
    std::vector<std::string> payloads;
    payloads.reserve(applier_.sent.size());
    for (const auto& message : applier_.sent) payloads.push_back(message.payload);
    return payloads;
  }

  Surroundings world_;
  Config config_;
  test::FakePort wal_;
  test::FakePort applier_;
  test::FakePort front_end_;
  Node node_{config_, world_, world_, 1};
};

TEST_F(ReadsTest, RenewalsAndProbesPassAFullQueueOfReads) {
  applier_.backlog = 1;
  const std::string query(1 << 20, 'q');
  for (size_t i = 0; i <= kWaitingReadBytesMax / query.size(); ++i) {
    From(Component::kApi, ipc::LinearRead{1}, query);
  }
  ASSERT_EQ(front_end_.sent.size(), 1);
  EXPECT_EQ(front_end_.sent[0].payload, errors::kTooManyRequests.text);

  From(Component::kApi, ipc::LeaderCall{2}, "renewal");
  From(Component::kApi, ipc::LinearRead{.request = 3, .urgent = 1}, "probe");
  node_.OnTurnEnd();
  ASSERT_EQ(applier_.sent.size(), 2);
  EXPECT_EQ(applier_.sent[0].payload, "renewal");
  EXPECT_EQ(applier_.sent[1].payload, "probe");
}

TEST_F(ReadsTest, AReadOrCallFollowsItsOwnEntryAndNoLaterOne) {
  applier_.backlog = 1;
  Commit("entry 1");
  From(Component::kApi, ipc::LinearRead{2}, "read");
  node_.OnTurnEnd();
  Commit("entry 2");
  From(Component::kApi, ipc::LeaderCall{3}, "call");
  node_.OnTurnEnd();
  Commit("entry 3");
  applier_.backlog = 0;
  node_.OnTurnEnd();
  EXPECT_THAT(SentToApplier(),
              testing::ElementsAre("entry 1", "read", "entry 2", "call", "entry 3"));
}

TEST_F(ReadsTest, AFloodOfReadsLetsEntriesThrough) {
  applier_.backlog = 1;
  const std::string query(kReadRunBytesMax / 2, 'q');
  for (int i = 0; i < 10; ++i) From(Component::kApi, ipc::LinearRead{1}, query);
  node_.OnTurnEnd();
  Commit("entry");
  applier_.backlog = 0;
  node_.OnTurnEnd();
  ASSERT_EQ(applier_.sent.size(), 11);
  EXPECT_EQ(applier_.sent[2].type, ipc::Type::kEntry);
}

TEST_F(ReadsTest, LargeAnswersDoNotPileUpAheadOfSmallOnes) {
  const ipc::RoutedResult result{.session = 1, .request = 2, .caller = 1};
  const std::string keys(kSmallAnswerBytesMax + 1, 'k');
  From(Component::kApply, result, keys);
  front_end_.backlog = kAnswerBacklogBytesMax + 1;
  From(Component::kApply, result, keys);
  From(Component::kApply, result, "renewed");
  ASSERT_EQ(front_end_.sent.size(), 3);
  EXPECT_EQ(front_end_.sent[0].payload, keys);
  EXPECT_EQ(front_end_.sent[1].payload, errors::kTooManyRequests.text);
  EXPECT_EQ(front_end_.sent[2].payload, "renewed");
}

TEST_F(ReadsTest, AnAnswerThatWouldBreakThePeersConnectionIsRefused) {
  From(Component::kApply, ipc::RoutedResult{.session = 1, .request = 2, .caller = 7},
       std::string(kForwardedResultBytesMax + 1, 'k'));
  ASSERT_EQ(world_.sent.size(), 1);
  EXPECT_EQ(std::get<ForwardedResult>(world_.sent[0]).code,
            static_cast<uint64_t>(absl::StatusCode::kResourceExhausted));
}

}  // namespace
}  // namespace bulkhead::raft
