#include "tests/unit/raft/core_rig.h"
#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {
namespace {

TEST_F(CoreTest, ALoneVoterLeadsAtOnceButCommitsOnlyWhatIsSynced) {
  Start({1});
  Settle();
  ASSERT_TRUE(Leads(1));
  At(1).disk_moves = false;
  At(1).Propose("a");
  Settle();
  EXPECT_EQ(At(1).log.commit(), 2_index);
  FinishSyncs(1);
  EXPECT_EQ(At(1).log.commit(), 3_index);
}

TEST_F(CoreTest, ACopyCountsOnlyOnceSynced) {
  Start({1, 2, 3});
  Campaign(1);
  At(1).disk_moves = At(3).disk_moves = false;
  At(1).Propose("a");
  Settle();
  EXPECT_EQ(At(1).log.commit(), 2_index);
  FinishSyncs(3);
  EXPECT_EQ(At(1).log.commit(), 3_index);
  EXPECT_EQ(At(1).log.synced(), 2_index);
}

TEST_F(CoreTest, VotesWaitForTheDiskAndSoDoesTheTimer) {
  Start({1, 2});
  At(1).disk_moves = At(2).disk_moves = false;
  Campaign(1);
  PassForAll(10s);
  EXPECT_EQ(At(1).log.term(), 2_term);
  EXPECT_EQ(Count<VoteRequest>(), 0);
  FinishSyncs(1);
  PassForAll(10s);
  EXPECT_EQ(Count<VoteRequest>(), 1);
  EXPECT_EQ(Count<VoteResponse>(), 0);
  FinishSyncs(2);
  EXPECT_TRUE(Leads(1));
  EXPECT_EQ(At(1).log.term(), 2_term);
}

TEST_F(CoreTest, AVoteSyncedAfterTheTermChangedIsNotSent) {
  Start({1, 2, 3});
  Server& voter = At(3);
  voter.disk_moves = false;
  voter.core.Step(1_id, VoteRequest{2_term, {1_index, 1_term}});
  voter.Turn();
  voter.core.Step(2_id, VoteRequest{3_term, {1_index, 1_term}});
  voter.Turn();
  voter.log.OnSynced(1);
  voter.Turn();
  EXPECT_TRUE(wire_.empty());
  voter.log.OnSynced(2);
  voter.Turn();
  ASSERT_EQ(wire_.size(), 1);
  EXPECT_EQ(wire_[0].to, 2);
  EXPECT_EQ(wire_[0].As<VoteResponse>().term, 3_term);
  EXPECT_TRUE(wire_[0].As<VoteResponse>().granted);
}

// The entry is replaced and then comes back, so its index and term alone would look synced while
// the disk is about to hold the other one.
TEST_F(CoreTest, ASyncThatEndsAfterATruncationAcknowledgesNothing) {
  Start({1, 2, 3, 4, 5});
  Server& follower = At(5);
  follower.disk_moves = false;
  const auto append = [&](MemberId leader, Term term, Term entry_term) {
    EntryRun run(2_index);
    run.Add({.term = entry_term});
    follower.core.Step(leader, AppendRequest{.term = term,
                                             .previous = {1_index, 1_term},
                                             .entries = run.Read(2_index, 2_index).bytes});
    follower.Turn();
  };
  append(1_id, 2_term, 2_term);
  append(2_id, 3_term, 3_term);
  append(1_id, 4_term, 2_term);
  for (const uint64_t sequence : {1, 2}) {
    follower.log.OnSynced(sequence);
    follower.Turn();
    EXPECT_EQ(follower.log.synced(), 1_index);
    EXPECT_TRUE(wire_.empty());
  }
  follower.log.OnSynced(3);
  follower.Turn();
  ASSERT_EQ(wire_.size(), 1);
  EXPECT_EQ(wire_[0].As<AppendAccepted>().term, 4_term);
  EXPECT_EQ(wire_[0].As<AppendAccepted>().acknowledgement.synced, 2_index);
}

TEST_F(CoreTest, ACutOffMemberDisturbsNobodyAndACutOffLeaderStepsDown) {
  Start({1, 2, 3});
  Campaign(1);
  Isolate(3);
  PassForAll(10s);
  Heal();
  PassForAll(3s);
  EXPECT_TRUE(Leads(1));
  EXPECT_EQ(At(3).log.term(), 2_term);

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
  ASSERT_EQ(At(1).log.last(), 4_index);
  EXPECT_EQ(At(1).log.commit(), 4_index);
  EXPECT_EQ(At(1).log.Read(3_index, 4_index).bytes, At(2).log.Read(3_index, 4_index).bytes);
}

TEST_F(CoreTest, AnEarlierTermsEntryIsNotCommittedByCounting) {
  Start({1, 2, 3});
  Campaign(1);
  blocks_ = [](const Envelope& each) { return each.Is<AppendAccepted>() || each.to == 3; };
  At(1).Propose("old");
  Settle();
  blocks_ = [](const Envelope& each) { return each.to == 1 || each.Is<AppendRequest>(); };
  Campaign(2);
  ASSERT_TRUE(Leads(2));
  At(2).core.Step(3_id, AppendAccepted{3_term, {3_index, 3_index}});
  Settle();
  EXPECT_LT(At(2).log.commit(), 3_index);
}

TEST_F(CoreTest, AFollowerThatDoesNotSyncIsSentOnlyAWindow) {
  Start({1, 2, 3});
  Campaign(1);
  At(3).disk_moves = false;
  constexpr uint64_t kWindow = kInFlightBytesMax >> 20;
  constexpr uint64_t kEntries = kWindow + 12;
  for (uint64_t i = 0; i < kEntries; ++i) At(1).Propose(std::string(1 << 20, 'x'));
  Settle();
  EXPECT_EQ(At(1).log.commit(), 2_index + kEntries);
  EXPECT_EQ(At(3).log.last(), 2_index + kWindow);
  FinishSyncs(3);
  EXPECT_EQ(At(3).log.last(), 2_index + kEntries);
}

TEST_F(CoreTest, ACommitGoesAtOnceOnlyToTheFollowerThatWaits) {
  Start({1, 2, 3});
  for (const Id id : {2, 3}) At(id).core.SetWatched(false);
  Campaign(1);
  Pass(1, 5ms);
  delivered_.clear();
  At(1).core.leader()->Propose(EntryKind::kNormal, "forwarded", 2_id);
  Settle();
  EXPECT_EQ(At(2).log.commit(), 3_index);
  EXPECT_EQ(At(3).log.commit(), 2_index);
  const uint64_t syncs = At(3).sequence;
  Pass(1, Options().commit_delay);
  EXPECT_EQ(At(3).log.commit(), 3_index);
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
  EXPECT_EQ(At(3).log.commit(), 3_index);
  EXPECT_LT(At(2).log.commit(), 3_index);
}

TEST_F(CoreTest, AReadIsGrantedByTheAppendOfALeaderOfTheFirstRelease) {
  Start({1, 2, 3});
  Campaign(1);
  Isolate(1);
  const uint64_t ticket = At(2).core.RequestRead();
  Settle();
  At(2).core.Step(
      1_id, AppendRequest{
                .term = 2_term, .previous = {2_index, 2_term}, .read_grant = {ticket, 2_index}});
  EXPECT_EQ(At(2).core.read_grant().id, ticket);
  EXPECT_EQ(At(2).core.read_grant().index, 2_index);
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
  EXPECT_EQ(core.read_grant().index, 2_index);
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
    EXPECT_EQ(Count<Heartbeat>(), reader == 4 ? 1 : 0);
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
  EXPECT_EQ(At(3).log.term(), 2_term);  // A learner never stands.
  At(2).disk_moves = false;
  At(1).Propose(ChangeTo(Members({1, 2, 3})), EntryKind::kMembership);
  Settle();
  EXPECT_FALSE(At(1).log.membership().IsVoter(3_id));  // Nor does its copy count.
  EXPECT_FALSE(At(1).core.leader()->CanChangeMembership());
  FinishSyncs(2);
  EXPECT_TRUE(At(1).log.membership().IsVoter(3_id));
  EXPECT_TRUE(At(1).log.membership_synced());
  EXPECT_TRUE(At(1).core.leader()->CanChangeMembership());
}

TEST_F(CoreTest, AnUnwellMemberStandsLateButStands) {
  Start({1, 2});
  At(1).core.SetHealth({.slow = true});
  Pass(1, 2s);
  EXPECT_FALSE(Leads(1));
  Pass(1, 1s);
  EXPECT_TRUE(Leads(1));
}

TEST_F(CoreTest, NonsenseFromAPeerChangesNothing) {
  Start({1, 2, 3});
  Campaign(1);
  PassForAll(100ms);
  EntryRun bad_change(3_index);
  bad_change.Add({2_term, EntryKind::kMembership, "\xff"});
  EntryRun from_the_future(3_index);
  from_the_future.Add({.term = 9_term});
  EntryRun rewrite(2_index);
  rewrite.Add({.term = 1_term});
  for (const std::string_view data :
       {std::string_view("\x0a\x7f"), bad_change.Read(3_index, 3_index).bytes,
        from_the_future.Read(3_index, 3_index).bytes}) {
    At(2).core.Step(1_id,
                    AppendRequest{.term = 2_term, .previous = {2_index, 2_term}, .entries = data});
  }
  At(2).core.Step(1_id, AppendRequest{.term = 2_term,
                                      .previous = {1_index, 1_term},
                                      .entries = rewrite.Read(2_index, 2_index).bytes});
  At(1).core.Step(2_id, AppendAccepted{2_term, {99_index, 99_index}});
  At(1).core.Step(2_id, AppendRejected{.term = 2_term, .previous = 99_index});
  At(1).core.Step(7_id, HeartbeatResponse{.term = 2_term, .read_round = 99});
  At(1).core.Step(1_id, VoteRequest{.term = 9_term, .is_transfer = true});
  Settle();
  EXPECT_TRUE(At(2).log.Contains({2_index, 2_term}));
  EXPECT_EQ(At(2).log.last(), 2_index);
  ASSERT_TRUE(Leads(1));
  EXPECT_EQ(At(1).core.leader()->followers().at(2_id).match, 2_index);
}

TEST(LeaderTest, CommitsANewVoterJustAfterATruncationWithAReadRoundOpen) {
  Log log({.term = 1_term, .memberships = {{0_index, Membership(Members({1, 2}))}}});
  const Options options{.self = 1_id};
  const TimePoint now;
  Surroundings peers;
  Leader leader(options, now, log, peers);
  const auto sync_both = [&] {
    log.BeginSync(Raw(log.last()));
    log.OnSynced(Raw(log.last()));
    leader.On(2_id, AppendAccepted{.acknowledgement = {log.last(), log.last()}});
  };
  sync_both();
  ASSERT_TRUE(leader.Advance());

  leader.Propose(EntryKind::kMembership, ChangeTo(Members({1, 2, 3})), 1_id);
  leader.On(1_id, ReadIndexRequest{.id = 7});
  leader.Send();
  log.TruncatePrefix(1_index);
  sync_both();
  ASSERT_TRUE(leader.Advance());
  EXPECT_EQ(log.membership().voters().size(), 3);
  leader.On(2_id, HeartbeatResponse{.read_round = 1});
  EXPECT_EQ(leader.TakeOwnReadGrant().id, 7);
}

TEST(LogTest, AllButTheLastChangeAreCommitted) {
  Log::Contents contents = Founded(Members({1}));
  contents.last = 5_index;
  contents.memberships[2_index] = Membership(Members({1, 2}));
  contents.memberships[4_index] = Membership(Members({1, 2, 3}));
  const Log log(contents);
  EXPECT_EQ(log.commit(), 2_index);
  EXPECT_EQ(log.membership().voters().size(), 2);
}

TEST(LogTest, OnlySyncedEntriesLeaveMemoryAndTheyCanBeFetchedBack) {
  Log log(Founded(Members({1})));
  const std::string payload(1 << 20, 'x');
  for (int i = 0; i < 10; ++i) log.Append({.term = 1_term, .payload = payload});
  log.EvictBefore(log.last() + 1);
  EXPECT_EQ(log.tail_first(), 2_index);
  log.BeginSync(1);
  log.OnSynced(1);
  log.EvictBefore(5_index);
  EXPECT_EQ(log.tail_first(), 5_index);

  EXPECT_TRUE(log.Read(3_index, 11_index).empty());
  EXPECT_EQ(log.TakeFetchRequest(), 3_index);
  EntryRun run(3_index);
  run.Add({.term = 1_term, .payload = payload});
  log.AddFetched(std::move(run));
  EXPECT_EQ(log.Read(3_index, 11_index).last, 3_index);
}

}  // namespace
}  // namespace bulkhead::raft
