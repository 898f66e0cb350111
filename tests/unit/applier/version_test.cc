#include <gmock/gmock.h>

#include "proto/bulkhead/note.pb.h"
#include "shared/base/wire.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class ApplierVersionTest : public testing::Test, protected Member {
 protected:
  ApplierVersionTest() {
    Start();
    Await(Submit(FromText<logpb::MembershipChange>(
        "result { members { id: 22 } members { id: 33 } members { id: 34 is_learner: true } }")));
  }

  void Hear(uint64_t from, const std::string& text) {
    Deliver(kRaft, ipc::Note{from}, FromText<notepb::Note>(text).SerializeAsString());
    Turn();
  }

  notepb::Note LastNote() {
    const auto notes = Take<ipc::Note>(raft);
    notepb::Note note;
    CHECK(!notes.empty() && note.ParseFromString(notes.back().payload));
    return note;
  }
};

TEST_F(ApplierVersionTest, OnlyOneRoundWithEveryMemberDecides) {
  Lead();
  const auto answer = [&] {
    return "version_answer { level: 7 token: " +
           std::to_string(LastNote().version_question().token()) + " }";
  };
  const std::string first = answer();
  Hear(33, first);
  Advance(config.downgrade_check_time, /*commit=*/false);
  const std::string second = answer();
  Hear(34, second);
  Hear(33, first);
  EXPECT_THAT(TakeProposals(), IsEmpty());
  Hear(33, second);
  EXPECT_EQ(TakeProposals().at(0).cluster_version().level(), 1);
}

TEST_F(ApplierVersionTest, AnEntryFromALaterVersionIsRefusedUnread) {
  const Answer answer = Write("put { key: 'k' } needs_cluster_version: 2");
  EXPECT_THAT(std::string(answer.status.message()), HasSubstr("needs cluster version 2"));
  std::string unknown;
  wire::AppendBytes(unknown, 19999, "anything");
  wire::AppendNumber(unknown, pb::InternalRaftRequest::kNeedsClusterVersionFieldNumber, 2);
  Append(unknown);
  EXPECT_EQ(Count(), 0);
  EXPECT_OK(Write("put { key: 'k' } needs_cluster_version: 1").status);
}

TEST_F(ApplierVersionTest, AVersionBeyondThisReleaseStopsIt) {
  EXPECT_THROW(Write("cluster_version { level: 1000 }"), Failure);
}

TEST_F(ApplierVersionTest, AMemberThatLostAWriteSaysSo) {
  Put("k", "v");
  const auto ask = [&](uint64_t index, int64_t revision) {
    Hear(33, "hash_question { token: 5 compact_revision: -1 index: " + std::to_string(index) +
                 " revision: " + std::to_string(revision) + " }");
    Settle();
    return LastNote().hash_answer();
  };
  EXPECT_EQ(ask(log.size() + 1, 3).result(), notepb::HashAnswer::BEHIND);
  EXPECT_EQ(ask(log.size(), 3).result(), notepb::HashAnswer::OTHER_REVISION);
  EXPECT_EQ(ask(log.size(), 1).result(), notepb::HashAnswer::OTHER_REVISION);
  EXPECT_EQ(ask(log.size(), 2).result(), notepb::HashAnswer::WORKING);
  EXPECT_EQ(ask(log.size(), 2).hash(), HashKv(2).hash());
}

}  // namespace
}  // namespace bulkhead::applier
