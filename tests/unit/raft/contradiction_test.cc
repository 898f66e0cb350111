// A leader whose log differs from what a follower holds as committed.

#include <gmock/gmock.h>

#include "tests/unit/raft/core_rig.h"

namespace bulkhead::raft {
namespace {

using testing::HasSubstr;

// Member 2 has committed entries 2 to 5 of term 2, and hears from a leader of term 3 without them.
class ContradictionTest : public CoreTest {
 protected:
  ContradictionTest() {
    Start({1, 2, 3});
    Campaign(1);
    for (int i = 0; i < 3; ++i) At(1).Propose("put");
    PassForAll(200ms);
    EXPECT_EQ(At(2).log.commit(), 5_index);
    rival_.Add({.term = 3_term});
  }

  // The rival's entry 3 is of its own term.
  void SendRivalEntry(Index commit) {
    follower().Step(
        3_id,
        AppendRequest{3_term, {2_index, 2_term}, commit, rival_.Read(1_index, 1_index).bytes});
  }
  Core& follower() { return At(2).core; }
  std::string Failure() { return std::string(follower().failure().message()); }

  EntryRun rival_;
};

TEST_F(ContradictionTest, ACommittedRivalEntryStopsTheMember) {
  SendRivalEntry(/*commit=*/3_index);
  EXPECT_THAT(Failure(), HasSubstr("contradicts entry 3"));
}

TEST_F(ContradictionTest, SoDoesAnAppendThatFollowsOnFromIt) {
  follower().Step(3_id, AppendRequest{3_term, {4_index, 3_term}, 4_index});
  EXPECT_THAT(Failure(), HasSubstr("contradicts entry 4"));
}

TEST_F(ContradictionTest, SoDoesOneBelowTheSnapshot) {
  At(2).log.TruncatePrefix(5_index);
  SendRivalEntry(/*commit=*/3_index);
  EXPECT_THAT(Failure(), HasSubstr("contradicts entry 3"));
}

TEST_F(ContradictionTest, ALeaderThatMayBeDeposedIsIgnoredUntilItHasLastedTooLong) {
  SendRivalEntry(/*commit=*/2_index);
  EXPECT_EQ(Failure(), "");
  EXPECT_EQ(At(2).log.TermAt(3_index), 2_term);
  follower().SetTime(follower().now() + 10s);
  SendRivalEntry(/*commit=*/2_index);
  EXPECT_EQ(Failure(), "") << "that may have been one delayed message";
  for (int i = 0; i < 100; ++i) {
    follower().SetTime(follower().now() + 100ms);
    follower().Step(3_id, Heartbeat{3_term});
  }
  SendRivalEntry(/*commit=*/2_index);
  EXPECT_THAT(Failure(), HasSubstr("contradicts entry 3"));
}

}  // namespace
}  // namespace bulkhead::raft
