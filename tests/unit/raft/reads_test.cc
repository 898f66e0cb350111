#include "daemons/raft/member/reads.h"

#include <gmock/gmock.h>

#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/member/node.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/errors.h"
#include "tests/support/fake_port.h"

namespace bulkhead::raft {
namespace {

using ipc::Component;

// The only member of its cluster, which leads, and whose other daemons are played by the test.
class ReadsTest : public testing::Test, private Host, private Network {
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

  template <typename T>
  void From(Component from, const T& header, std::string_view payload = {}) {
    node_.OnMessage({from, 1},
                    {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  Config config_;
  test::FakePort wal_;
  test::FakePort applier_;
  test::FakePort front_end_;
  Node node_{config_, *this, *this, 1};

 private:
  TimePoint Now() const override { return TimePoint(std::chrono::hours(1)); }
  uint64_t BulkBytesReceived(Id /*peer*/) const override { return 0; }
  void HandedOver() override {}
  void Fail(const absl::Status& reason) override { FAIL() << reason; }
  void Retire(const absl::Status& reason) override { FAIL() << reason; }
  void Connect(const peerpb::Hello& /*hello*/, const PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(Id /*peer*/) const override { return 0; }
  void Redial(Id /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}
  void Send(Id /*to*/, const Message& /*message*/) override {}
  bool HasRoom(Id /*to*/) const override { return true; }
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

}  // namespace
}  // namespace bulkhead::raft
