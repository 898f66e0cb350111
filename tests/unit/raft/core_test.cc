#include "proto/bulkhead/peer.pb.h"
#include "tests/unit/raft/core_rig.h"

namespace bulkhead::raft {
namespace {

TEST_F(CoreTest, ALoneVoterLeadsAtOnceButCommitsOnlyWhatIsSynced) {
  Start({1});
  Settle();
  ASSERT_TRUE(Leads(1));
  At(1).disk_moves = false;
  At(1).Propose("a");
  Settle();
  EXPECT_EQ(At(1).log.commit(), 2);
  FinishSyncs(1);
  EXPECT_EQ(At(1).log.commit(), 3);
}

TEST_F(CoreTest, ACopyCountsOnlyOnceSynced) {
  Start({1, 2, 3});
  Campaign(1);
  At(1).disk_moves = At(3).disk_moves = false;
  At(1).Propose("a");
  Settle();
  EXPECT_EQ(At(1).log.commit(), 2);
  FinishSyncs(3);
  EXPECT_EQ(At(1).log.commit(), 3);
  EXPECT_EQ(At(1).log.synced(), 2);
}

TEST_F(CoreTest, VotesWaitForTheDiskAndSoDoesTheTimer) {
  Start({1, 2});
  At(1).disk_moves = At(2).disk_moves = false;
  Campaign(1);
  PassForAll(10s);
  EXPECT_EQ(At(1).log.term(), 2);
  EXPECT_EQ(Count(Kind::kVote), 0);
  FinishSyncs(1);
  PassForAll(10s);
  EXPECT_EQ(Count(Kind::kVote), 1);
  EXPECT_EQ(Count(Kind::kVoteReply), 0);
  FinishSyncs(2);
  EXPECT_TRUE(Leads(1));
  EXPECT_EQ(At(1).log.term(), 2);
}

TEST_F(CoreTest, AVoteSyncedAfterTheTermChangedIsNotSent) {
  Start({1, 2, 3});
  Server& voter = At(3);
  voter.disk_moves = false;
  voter.core.Step(1, {.kind = Kind::kVote, .term = 2, .index = 1, .log_term = 1});
  voter.Turn();
  voter.core.Step(2, {.kind = Kind::kVote, .term = 3, .index = 1, .log_term = 1});
  voter.Turn();
  voter.log.OnSynced(1);
  voter.Turn();
  EXPECT_TRUE(wire_.empty());
  voter.log.OnSynced(2);
  voter.Turn();
  ASSERT_EQ(wire_.size(), 1);
  EXPECT_EQ(wire_[0].to, 2);
  EXPECT_EQ(wire_[0].Open().term, 3);
}

// The entry is replaced and then comes back, so its index and term alone would look synced while
// the disk is about to hold the other one.
TEST_F(CoreTest, ASyncThatEndsAfterATruncationAcknowledgesNothing) {
  Start({1, 2, 3, 4, 5});
  Server& follower = At(5);
  follower.disk_moves = false;
  const auto append = [&](Id leader, Term term, Term entry_term) {
    EntryRun run(2);
    run.Add({.term = entry_term});
    follower.core.Step(leader, {.kind = Kind::kAppend,
                                .term = term,
                                .index = 1,
                                .log_term = 1,
                                .data = run.Read(2, 2).bytes});
    follower.Turn();
  };
  append(1, 2, 2);
  append(2, 3, 3);
  append(1, 4, 2);
  for (const uint64_t sequence : {1, 2}) {
    follower.log.OnSynced(sequence);
    follower.Turn();
    EXPECT_EQ(follower.log.synced(), 1);
    EXPECT_TRUE(wire_.empty());
  }
  follower.log.OnSynced(3);
  follower.Turn();
  ASSERT_EQ(wire_.size(), 1);
  EXPECT_EQ(wire_[0].Open().term, 4);
  EXPECT_EQ(wire_[0].Open().index, 2);
}

TEST_F(CoreTest, ACutOffMemberDisturbsNobodyAndACutOffLeaderStepsDown) {
  Start({1, 2, 3});
  Campaign(1);
  Isolate(3);
  PassForAll(10s);
  Heal();
  PassForAll(3s);
  EXPECT_TRUE(Leads(1));
  EXPECT_EQ(At(3).log.term(), 2);

  Isolate(1);
  PassForAll(1200ms);
  EXPECT_FALSE(Leads(1));
}

TEST_F(CoreTest, ANewLeaderReplacesEntriesThatWereNeverCommitted) {
  Start({1, 2, 3});
  Campaign(1);
  Isolate(1);
  for (int i = 0; i < 5; ++i) At(1).Propose("lost");
  Campaign(2);
  At(2).Propose("kept");
  Settle();
  Heal();
  PassForAll(300ms);
  ASSERT_EQ(At(1).log.last(), 4);
  EXPECT_EQ(At(1).log.commit(), 4);
  EXPECT_EQ(At(1).log.Read(3, 4).bytes, At(2).log.Read(3, 4).bytes);
}

TEST_F(CoreTest, AnEarlierTermsEntryIsNotCommittedByCounting) {
  Start({1, 2, 3});
  Campaign(1);
  blocks_ = [](const Envelope& each) {
    return each.Open().kind == Kind::kAppendReply || each.to == 3;
  };
  At(1).Propose("old");
  Settle();
  blocks_ = [](const Envelope& each) { return each.to == 1 || each.Open().kind == Kind::kAppend; };
  Campaign(2);
  ASSERT_TRUE(Leads(2));
  At(2).core.Step(3, {.kind = Kind::kAppendReply, .term = 3, .index = 3, .hint = 3});
  Settle();
  EXPECT_LT(At(2).log.commit(), 3);
}

TEST_F(CoreTest, AFollowerThatDoesNotSyncIsSentOnlyAWindow) {
  Start({1, 2, 3});
  Campaign(1);
  At(3).disk_moves = false;
  for (int i = 0; i < 20; ++i) At(1).Propose(std::string(1 << 20, 'x'));
  Settle();
  EXPECT_EQ(At(1).log.commit(), 22);
  EXPECT_EQ(At(3).log.last(), 2 + (kFlightBytesMax >> 20));
  FinishSyncs(3);
  EXPECT_EQ(At(3).log.last(), 22);
}

TEST_F(CoreTest, ACommitGoesAtOnceOnlyToTheFollowerThatWaits) {
  Start({1, 2, 3});
  for (const Id id : {2, 3}) At(id).core.SetWatched(false);
  Campaign(1);
  Pass(1, 5ms);
  delivered_.clear();
  At(1).core.leader()->Propose(EntryKind::kNormal, "forwarded", 2);
  Settle();
  EXPECT_EQ(At(2).log.commit(), 3);
  EXPECT_EQ(At(3).log.commit(), 2);
  const uint64_t syncs = At(3).sequence;
  Pass(1, kCommitDelay);
  EXPECT_EQ(At(3).log.commit(), 3);
  EXPECT_EQ(At(3).sequence, syncs);
  EXPECT_EQ(delivered_.size(), 6);  // To each: an append, its reply and a commit.
}

TEST_F(CoreTest, ACommitGoesAtOnceToAFollowerThatHasGainedAWatcher) {
  Start({1, 2, 3});
  for (const Id id : {2, 3}) At(id).core.SetWatched(false);
  Campaign(1);
  At(3).core.SetWatched(true);
  At(1).Propose("watched");
  Settle();
  EXPECT_EQ(At(3).log.commit(), 3);
  EXPECT_LT(At(2).log.commit(), 3);
}

TEST_F(CoreTest, AReadIsGrantedByTheAppendOfALeaderOfTheFirstRelease) {
  Start({1, 2, 3});
  Campaign(1);
  Isolate(1);
  const uint64_t ticket = At(2).core.RequestRead();
  Settle();
  At(2).core.Step(
      1, {.kind = Kind::kAppend, .term = 2, .index = 2, .log_term = 2, .hint = 2, .id = ticket});
  EXPECT_EQ(At(2).core.read_grant().id, ticket);
  EXPECT_EQ(At(2).core.read_grant().index, 2);
}

TEST_F(CoreTest, AReadRoundAsksAQuorumFirstAndThenTheRest) {
  Start({1, 2, 3});
  Campaign(1);
  Core& core = At(1).core;
  delivered_.clear();
  uint64_t ticket = core.RequestRead();
  EXPECT_EQ(core.RequestRead(), ticket);
  Settle();
  EXPECT_EQ(core.read_grant().id, ticket);
  EXPECT_EQ(core.read_grant().index, 2);
  ASSERT_EQ(delivered_.size(), 2);

  Isolate(delivered_[0].to);
  ticket = core.RequestRead();
  Settle();
  EXPECT_LT(core.read_grant().id, ticket);
  Pass(1, kQuorumPatience);
  EXPECT_EQ(core.read_grant().id, ticket);
  ticket = core.RequestRead();  // It has learnt whom to ask.
  Settle();
  EXPECT_EQ(core.read_grant().id, ticket);
}

TEST_F(CoreTest, AFollowersReadNeedsARoundOnlyIfTwoAreNoQuorum) {
  Start({1, 2, 3}, {4});
  Campaign(1);
  for (const Id reader : {2, 4}) {
    delivered_.clear();
    const uint64_t ticket = At(reader).core.RequestRead();
    Settle();
    EXPECT_EQ(At(reader).core.read_grant().id, ticket);
    EXPECT_EQ(Count(Kind::kHeartbeat), reader == 4 ? 1 : 0);
  }
}

TEST_F(CoreTest, DelayedRepliesDoNotLetADeposedLeaderServeAStaleRead) {
  Start({1, 2, 3});
  Campaign(1);
  Core& old = At(1).core;
  blocks_ = [](const Envelope& each) { return each.to == 1; };
  old.RequestRead();
  Settle();
  Pass(1, kQuorumPatience);
  const std::vector<Envelope> delayed = blocked_;
  ASSERT_EQ(delayed.size(), 2);

  Isolate(1);
  Campaign(2);
  At(2).Propose("new");
  Settle();
  const uint64_t ticket = old.RequestRead();
  for (const Envelope& reply : delayed) {
    Pass(1, 200ms);  // It tries again.
    Deliver(reply);
    Settle();
  }
  ASSERT_TRUE(Leads(1));
  EXPECT_LT(old.read_grant().id, ticket);

  Heal();
  PassForAll(300ms);
  EXPECT_GE(old.read_grant().id, ticket);
  EXPECT_EQ(old.read_grant().index, At(2).log.commit());
}

TEST_F(CoreTest, AChangeTakesEffectOnCommitAndOneAtATime) {
  Start({1, 2}, {3});
  At(3).core.SetTime(TimePoint(1h));
  Campaign(1);
  EXPECT_EQ(At(3).log.term(), 2);  // A learner never stands.
  At(2).disk_moves = false;
  At(1).Propose(ChangeTo(Members({1, 2, 3})), EntryKind::kMembership);
  Settle();
  EXPECT_FALSE(At(1).log.membership().IsVoter(3));  // Nor does its copy count.
  EXPECT_FALSE(At(1).core.leader()->CanChangeMembership());
  FinishSyncs(2);
  EXPECT_TRUE(At(1).log.membership().IsVoter(3));
  EXPECT_TRUE(At(1).log.membership_synced());
  EXPECT_TRUE(At(1).core.leader()->CanChangeMembership());
}

TEST_F(CoreTest, AnUnwellMemberStandsLateButStands) {
  Start({1, 2});
  At(1).core.SetHealth(kSlow);
  Pass(1, 2s);
  EXPECT_FALSE(Leads(1));
  Pass(1, 1s);
  EXPECT_TRUE(Leads(1));
}

TEST_F(CoreTest, NonsenseFromAPeerChangesNothing) {
  Start({1, 2, 3});
  Campaign(1);
  PassForAll(100ms);
  EntryRun bad_change(3);
  bad_change.Add({2, EntryKind::kMembership, "\xff"});
  EntryRun from_the_future(3);
  from_the_future.Add({.term = 9});
  EntryRun rewrite(2);
  rewrite.Add({.term = 1});
  for (const std::string_view data : {std::string_view("\x0a\x7f"), bad_change.Read(3, 3).bytes,
                                      from_the_future.Read(3, 3).bytes}) {
    At(2).core.Step(1, {.kind = Kind::kAppend, .term = 2, .index = 2, .log_term = 2, .data = data});
  }
  At(2).core.Step(1, {.kind = Kind::kAppend,
                      .term = 2,
                      .index = 1,
                      .log_term = 1,
                      .data = rewrite.Read(2, 2).bytes});
  At(1).core.Step(2, {.kind = Kind::kAppendReply, .term = 2, .index = 99, .hint = 99});
  At(1).core.Step(2, {.kind = Kind::kAppendReply, .term = 2, .index = 99, .flags = kRejected});
  At(1).core.Step(7, {.kind = Kind::kHeartbeatReply, .term = 2, .id = 99});
  At(1).core.Step(2, {.kind = static_cast<Kind>(999), .term = 9});
  Settle();
  EXPECT_TRUE(At(2).log.Matches(2, 2));
  EXPECT_EQ(At(2).log.last(), 2);
  ASSERT_TRUE(Leads(1));
  EXPECT_EQ(At(1).core.leader()->followers().at(2).match, 2);
}

TEST(LogTest, AllButTheLastChangeAreCommitted) {
  Log::Contents contents = Founded(Members({1}));
  contents.last = 5;
  contents.memberships[2] = Membership(Members({1, 2}));
  contents.memberships[4] = Membership(Members({1, 2, 3}));
  const Log log(contents);
  EXPECT_EQ(log.commit(), 2);
  EXPECT_EQ(log.membership().voters().size(), 2);
}

TEST(LogTest, OnlySyncedEntriesLeaveMemoryAndTheyCanBeLentBack) {
  Log log(Founded(Members({1})));
  const std::string payload(1 << 20, 'x');
  for (int i = 0; i < 10; ++i) log.Append({.term = 1, .payload = payload});
  log.EvictBefore(log.last() + 1);
  EXPECT_EQ(log.tail_first(), 2);
  log.BeginSync(1);
  log.OnSynced(1);
  log.EvictBefore(5);
  EXPECT_EQ(log.tail_first(), 5);

  EXPECT_TRUE(log.Read(3, 11).empty());
  EXPECT_EQ(log.TakeFetchRequest(), 3);
  EntryRun run(3);
  run.Add({.term = 1, .payload = payload});
  log.AddFetched(std::move(run));
  EXPECT_EQ(log.Read(3, 11).last, 3);
}

TEST(MessageTest, IsWhatTheProtoFileSays) {
  EntryRun run(8);
  run.Add({3, EntryKind::kMembership, "payload"});
  std::string bytes;
  AppendToBatch(bytes, {Kind::kAppend, 2, 3, 4, 5, 6, 7, 8, UINT64_MAX, 10, run.Read(8, 8).bytes});

  peerpb::Entries entries;
  auto& entry = *entries.add_entries();
  entry.set_term(3);
  entry.set_kind(1);
  entry.set_payload("payload");
  peerpb::Batch batch;
  auto& expected = *batch.add_messages();
  expected.set_kind(5);
  expected.set_term(2);
  expected.set_index(3);
  expected.set_log_term(4);
  expected.set_commit(5);
  expected.set_hint(6);
  expected.set_id(7);
  expected.set_session(8);
  expected.set_sequence(UINT64_MAX);
  expected.set_flags(10);
  expected.set_data(entries.SerializeAsString());
  EXPECT_EQ(bytes, batch.SerializeAsString());

  Message message;
  for (size_t size = 1; size < bytes.size(); ++size) {
    std::string_view cut(bytes.data(), size);
    EXPECT_FALSE(TakeFromBatch(cut, message));
  }
  std::string_view whole = bytes;
  ASSERT_TRUE(TakeFromBatch(whole, message));
  EXPECT_EQ(message.sequence, UINT64_MAX);
  EXPECT_EQ(message.data, expected.data());
}

}  // namespace
}  // namespace bulkhead::raft
