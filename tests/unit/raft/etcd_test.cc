// The rules that keep an etcd peer alive, which a healthy cluster seldom puts to the test.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemons/raft/core/read_rounds.h"
#include "daemons/raft/etcd/translator.h"
#include "daemons/raft/protocol/etcd_proposals.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/wire.h"
#include "shared/etcd_files/releases.h"

namespace bulkhead::raft {
namespace {

using etcd::RaftMessage;
using testing::HasSubstr;

logpb::EtcdMode Mode() {
  return etcd_files::ModeOf(/*minor=*/6, /*lease_ttl_min=*/2, /*learners_max=*/1);
}

Log::Contents ThreeVoters() {
  logpb::Membership members;
  for (const uint64_t id : {1, 2, 3}) members.add_members()->set_id(id);
  return {.term = Term{2},
          .commit = Index{5},
          .last = Index{5},
          .terms = {{Index{0}, Term{0}}, {Index{1}, Term{2}}},
          .memberships = {{Index{0}, Membership(members)}}};
}

class EtcdPeerTest : public testing::Test {
 protected:
  Log log_{ThreeVoters()};
  std::vector<PeerMessage> delivered_;
  std::vector<RaftMessage> sent_;
  etcd::Translator translator_{
      log_, Mode(), 1, [this](const PeerMessage& message) { delivered_.push_back(message); },
      [this](const RaftMessage& message) { sent_.push_back(message); }};
};

TEST_F(EtcdPeerTest, AHeartbeatCommitsNoMoreThanThePeerHasAcknowledged) {
  translator_.Send(
      Heartbeat{.term = Term{2}, .acknowledged = {Index{3}, Term{2}}, .commit = Index{5}});
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0].commit(), 3);
}

TEST_F(EtcdPeerTest, AReadWaitsForAWholeRoundAndEachIsAnswered) {
  const TimePoint now;
  ReadRounds rounds(MemberId{1}, now, log_, Index{1});
  rounds.OnMembershipChanged();
  for (const char* context : {"11111111", "22222222"}) {
    RaftMessage read;
    read.set_type(RaftMessage::READ_INDEX);
    read.add_entries()->set_data(context);
    translator_.Receive(read);
    rounds.OnRequest(MemberId{2}, std::get<ReadIndexRequest>(delivered_.back()));
  }
  EXPECT_EQ(rounds.TakeGrant(MemberId{2}).id, 0);
  rounds.Advance([](MemberId /*to*/) {});
  rounds.OnHeartbeatResponse(MemberId{3}, rounds.OnHeartbeatSent(MemberId{3}));
  translator_.Send(ReadIndexResponse{.term = Term{2}, .grant = rounds.TakeGrant(MemberId{2})});
  ASSERT_EQ(sent_.size(), 2);
  EXPECT_EQ(sent_[0].entries(0).data(), "11111111");
  EXPECT_EQ(sent_[1].index(), 5);
}

TEST_F(EtcdPeerTest, AnEntryOfOurOwnKindIsNeverSent) {
  etcdserverpb::InternalRaftRequest barrier;
  barrier.mutable_barrier()->set_token(1);
  const std::string own = barrier.SerializeAsString();
  const std::string converted = InEtcdForm(own, Mode()).value().at(0);
  EntryRun entries;
  for (const std::string& payload : {converted, own, converted})
    entries.Add({.term = Term{2}, .payload = payload});
  translator_.Send(AppendRequest{.term = Term{2},
                                 .entries = entries.Read(entries.first(), entries.last()).bytes});
  translator_.Send(ForwardedProposal{.term = Term{2}, .payload = own});
  ASSERT_EQ(sent_.size(), 1);
  EXPECT_EQ(sent_[0].entries_size(), 1);
}

TEST(EtcdProposalTest, AFieldOfTheWrongTypeDoesNotReachEtcd) {
  std::string put;
  wire::AppendBytes(put, etcdserverpb::PutRequest::kKeyFieldNumber, "k");
  wire::AppendBytes(put, etcdserverpb::PutRequest::kLeaseFieldNumber, "not a number");
  std::string proposal;
  wire::AppendBytes(proposal, etcdserverpb::InternalRaftRequest::kPutFieldNumber, put);
  EXPECT_THAT(InEtcdForm(proposal, Mode()).value().at(0), testing::Not(HasSubstr("not a number")));
}

TEST(EtcdReleaseTest, AnEarlyPatchIsRefusedWithTheOneToUpgradeTo) {
  const auto verdict = [](const char* version, uint32_t minor) {
    return etcd_files::CheckPeerRelease(version, minor).ToString();
  };
  EXPECT_THAT(verdict("3.5.21", 5), HasSubstr("upgrade it to 3.5.33"));
  EXPECT_THAT(verdict("3.6.14", 5), HasSubstr("finish etcd's upgrade"));
  EXPECT_THAT(verdict("3.8.0-alpha.0", 8), HasSubstr("only 3.5, 3.6 and 3.7"));
  EXPECT_EQ(verdict("3.6.14", 6), "OK");
}

}  // namespace
}  // namespace bulkhead::raft
