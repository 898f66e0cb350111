// Many leases, keys on a lease and tokens cost the applier's thread a bounded slice in each turn.

#include <absl/strings/str_cat.h>
#include <rocksdb/perf_context.h>

#include <numeric>
#include <random>
#include <set>

#include "daemons/applier/leader/lease_keeper.h"
#include "daemons/applier/leader/token_keeper.h"
#include "shared/api/auth_errors.h"
#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

using std::chrono::seconds;
using Ids = std::vector<int64_t>;

constexpr int kMany = 20'000;

// The bytes that this thread's cursors read during `work`, and the deleted rows that they skip.
template <typename Work>
uint64_t CursorWork(const Work& work) {
  rocksdb::PerfContext& counts = *rocksdb::get_perf_context();
  counts.Reset();
  work();
  return counts.iter_read_bytes + counts.internal_delete_skipped_count;
}

// The keepers, without the rest of an applier.
class KeeperTest : public testing::Test {
 protected:
  KeeperTest() {
    store.Load(Database::Open(host, {}, directory.path(), /*create=*/true).value());
    raft.port = &port;
    raft.role.member_id = Member::kId;
    SetLeader(Member::kOtherId);
  }

  void Revoke(int64_t id) {
    Budget budget = Budget::Unlimited();
    leases.BeginRevoking(id);
    ASSERT_TRUE(leases.Revoke(budget));
  }

  void FinishEntry(uint64_t barrier_token = 0) {
    store.FinishEntry(store.progress().applied_index + 1, raft.role.term);
    keeper.OnApplied(barrier_token);
    leases.BeginEntry();
  }
  void SetLeader(uint64_t leader) {
    ++raft.role.term;
    raft.role.leader = leader;
    keeper.OnRole();
    FinishEntry();
  }
  void GrantMany(int64_t ttl) {
    for (int id = 1; id <= kMany; ++id) ASSERT_OK(leases.Grant(id, ttl, 1));
    FinishEntry();
  }

  // Returns whether the keeper wants another turn at once.
  bool Turn() { return keeper.Tick(host.now) < host.now + std::chrono::milliseconds(1); }
  void Call(LeaseKeeper::Call::Kind kind, int64_t id) {
    keeper.OnCall({{1, 1, Member::kOtherId, raft.role.term}, kind, id});
  }
  std::vector<pb::InternalRaftRequest> TakeProposals() {
    std::vector<pb::InternalRaftRequest> requests;
    for (const auto& proposal : Take<ipc::Propose>(port)) {
      CHECK(requests.emplace_back().ParseFromString(proposal.payload));
    }
    return requests;
  }

  test::TempDir directory;
  FakeHost host;
  Config config;
  Store store{host};
  Leases leases{store};
  test::FakePort port;
  RaftLink raft;
  LeaseKeeper keeper{host, config, 1, store, leases, raft};
};

TEST_F(KeeperTest, LeadershipBeginsAndEndsInSlices) {
  GrantMany(60);
  SetLeader(Member::kId);
  for (const size_t wanted : {kMany, 0}) {
    size_t before = wanted == 0 ? kMany : 0;
    for (bool more = true; more; before = keeper.deadline_count()) {
      more = Turn();
      const size_t after = keeper.deadline_count();
      ASSERT_LE(std::max(before, after) - std::min(before, after), LeaseKeeper::kSlice);
    }
    EXPECT_EQ(keeper.deadline_count(), wanted);
    SetLeader(Member::kOtherId);
  }
}

TEST_F(KeeperTest, LeaseThatNoSliceHasReachedIsServedAtOnceAndKeepsItsTime) {
  GrantMany(60);
  SetLeader(Member::kId);
  const TimePoint inherited = host.now + config.election_timeout + seconds(60);
  host.now += seconds(10);
  Call(LeaseKeeper::Call::Kind::kKeepAlive, kMany);
  Call(LeaseKeeper::Call::Kind::kTimeToLive, kMany - 1);
  const auto results = Take<ipc::RoutedResult>(port);
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(Answer{.bytes = results[0].payload}.As<pb::LeaseKeepAliveResponse>().ttl(), 60);
  EXPECT_EQ(Answer{.bytes = results[1].payload}.As<pb::LeaseTimeToLiveResponse>().ttl(), 51);
  EXPECT_EQ(keeper.deadline_count(), 2);

  Revoke(kMany - 2);
  FinishEntry();
  ASSERT_OK(leases.Grant(kMany - 2, 600, 9));
  FinishEntry();
  while (Turn()) {
  }
  EXPECT_EQ(keeper.DeadlineOf(kMany), host.now + seconds(60));
  EXPECT_EQ(keeper.DeadlineOf(kMany - 2), host.now + seconds(600));
  EXPECT_EQ(keeper.DeadlineOf(kMany - 3), inherited);
  EXPECT_EQ(keeper.Tick(host.now), inherited);
}

TEST_F(KeeperTest, CheckpointsGoOneEntryAtATimeAndReachEveryLease) {
  config.lease_checkpoint = true;
  config.lease_checkpoint_interval = seconds(10);
  SetLeader(Member::kId);
  GrantMany(60);
  while (Turn()) {
  }
  host.now += seconds(10);
  for (int checkpointed = 0; checkpointed < kMany;) {
    Turn();
    Turn();
    const auto proposals = TakeProposals();
    ASSERT_EQ(proposals.size(), 1);
    const auto& checkpoints = proposals[0].lease_checkpoint().checkpoints();
    ASSERT_LE(checkpoints.size(), LeaseKeeper::kSlice);
    for (const auto& each : checkpoints) leases.Checkpoint(each.id(), each.remaining_ttl(), 0);
    FinishEntry();
    checkpointed += checkpoints.size();
  }
  for (const auto& [id, lease] : leases.all()) ASSERT_EQ(lease.remaining_ttl, 50) << id;
  EXPECT_EQ(keeper.Tick(host.now), host.now + seconds(10));
}

TEST_F(KeeperTest, ExpiriesAreProposedInSlices) {
  SetLeader(Member::kId);
  GrantMany(5);
  host.now += seconds(5);
  Turn();
  std::set<int64_t> expired;
  for (int turn = 0; turn < 100; ++turn) {
    const size_t before = expired.size();
    uint64_t barrier = 0;
    for (const auto& proposal : TakeProposals()) {
      if (proposal.has_barrier()) barrier = proposal.barrier().token();
      for (const auto& lease : proposal.lease_expiry().leases()) expired.insert(lease.id());
    }
    ASSERT_LE(expired.size() - before, LeaseKeeper::kSlice);
    barrier != 0 ? FinishEntry(barrier) : static_cast<void>(Turn());
  }
  EXPECT_EQ(expired.size(), kMany);
}

TEST_F(KeeperTest, HeldCallsAreAnsweredInSlices) {
  GrantMany(60);
  ++raft.role.term;
  raft.role.leader = Member::kId;
  keeper.OnRole();
  for (int id = 1; id <= kMany; ++id) Call(LeaseKeeper::Call::Kind::kKeepAlive, id);
  FinishEntry();
  size_t answered = 0;
  for (bool more = true; more;) {
    more = Turn();
    const size_t results = Take<ipc::RoutedResult>(port).size();
    ASSERT_LE(results, LeaseKeeper::kSlice);
    answered += results;
  }
  EXPECT_EQ(answered, kMany);
}

TEST_F(KeeperTest, RunningHashOfLeasesIsTheSumOverThoseThatExist) {
  for (const int64_t id : {5, -7, 9}) ASSERT_OK(leases.Grant(id, 60, 1));
  EXPECT_FALSE(leases.Grant(5, 60, 1).ok());
  FinishEntry();
  Revoke(9);
  FinishEntry();
  EXPECT_EQ(leases.Find(9), nullptr);
  const uint64_t sum = HashNumbers(0, {5}) + HashNumbers(0, {static_cast<uint64_t>(-7)});
  EXPECT_EQ(leases.Hash(), sum);
  store.Commit();
  leases.Load();
  EXPECT_EQ(leases.Hash(), sum);
}

TEST_F(KeeperTest, TokensExpireInSlicesUnlessTheirUseWasReported) {
  Tokens tokens(store);
  TokenKeeper token_keeper(host, config, store, tokens, raft);
  logpb::TokenList used;
  for (uint64_t index = 1; index <= kMany; ++index) {
    tokens.Issue(index, "ann", "d");
    if (index % 2 == 0) used.add_indexes(index);
  }
  SetLeader(Member::kId);
  const auto run_turns = [&] {
    for (bool more = true; more;) {
      more = token_keeper.Tick(host.now, /*leading=*/true) < host.now + seconds(1);
      const size_t before = tokens.all().size();
      for (const auto& proposal : TakeProposals()) {
        for (const uint64_t index : proposal.token_expiry().indexes()) tokens.Revoke(index);
      }
      ASSERT_LE(before - tokens.all().size(), TokenKeeper::kSlice);
    }
  };
  run_turns();
  host.now += config.auth_token_ttl + seconds(2);
  token_keeper.OnReport(used);
  run_turns();
  EXPECT_EQ(tokens.all().size(), kMany / 2);
  for (const uint64_t index : used.indexes()) ASSERT_TRUE(tokens.all().contains(index));

  notepb::Note note;
  note.mutable_untrusted_tokens()->set_last_index(kMany - 1);
  token_keeper.OnNote(note);
  const logpb::TokenList first = TakeProposals().at(0).token_expiry();
  ASSERT_LE(first.indexes_size(), TokenKeeper::kSlice);
  for (const uint64_t index : first.indexes()) tokens.Revoke(index);
  run_turns();
  EXPECT_EQ(tokens.all().size(), 1);
}

class LeaseReadsTest : public ApplierTest {
 protected:
  // A generous bound on CursorWork for one inline step.
  static constexpr uint64_t kInlineWorkMax = 20'000;

  void Grant(int64_t id, int64_t ttl) {
    pb::InternalRaftRequest request;
    request.mutable_lease_grant()->set_id(id);
    request.mutable_lease_grant()->set_ttl(ttl);
    Submit(request, kOtherId);
  }

  // Ann may read and write the ranges. Returns the caller field of her requests.
  std::string EnableAuth(const std::vector<KeyRange>& ranges) {
    std::vector<std::string> entries = {"auth_user_add { name: 'root' hashedPassword: 'aA==' }",
                                        "auth_user_grant_role { user: 'root' role: 'root' }",
                                        "auth_user_add { name: 'ann' hashedPassword: 'aA==' }",
                                        "auth_role_add { name: 'r' }",
                                        "auth_user_grant_role { user: 'ann' role: 'r' }"};
    for (const KeyRange& range : ranges) {
      entries.push_back(absl::StrCat(
          "auth_role_grant_permission { name: 'r' perm { permType: READWRITE key: '", range.begin,
          "' range_end: '", range.end.empty() ? "\\0" : range.end, "' } }"));
    }
    entries.emplace_back("auth_enable {}");
    entries.emplace_back("login { user: 'ann' password_hash: 'h' token_digest: 'd' }");
    for (const std::string& entry : entries) CHECK(Write(entry).status.ok());
    return absl::StrCat(" caller { token_index: ", log.size(), " token_digest: 'd' }");
  }

  void Call(const std::string& query) {
    Deliver(kRaft, ipc::RoutedQuery{77, 1, kOtherId, term},
            FromText<ipcpb::Query>(query).SerializeAsString());
  }
  bool MayRenew(int64_t lease, const std::string& caller) {
    Call(absl::StrCat("lease_keep_alive { ID: ", lease, " }", caller));
    return Take<ipc::RoutedResult>(raft).at(0).header.code == 0;
  }

  static Ids IdsOf(const Answer& answer) {
    const auto response = answer.As<pb::LeaseLeasesResponse>();
    Ids ids;
    for (const auto& lease : response.leases()) ids.push_back(lease.id());
    return ids;
  }
};

TEST_F(LeaseReadsTest, LongListIsReadInTheBackgroundInEtcdsOrder) {
  Start();
  Ids ids(100'000);
  std::iota(ids.begin(), ids.end(), -90'000);
  std::erase(ids, 0);
  Ids by_deadline = ids;
  std::ranges::shuffle(by_deadline, std::mt19937_64(test::Seeds(1).front()));
  for (size_t i = 0; i < ids.size(); ++i) Grant(by_deadline[i], 100 + static_cast<int64_t>(i));
  Turn();
  EXPECT_EQ(IdsOf(Read("lease_leases {}")), ids);

  Lead();
  uint64_t list = 0;
  EXPECT_LT(CursorWork([&] { list = Ask("lease_leases {}"); }), kInlineWorkMax);
  Grant(1'000'000, 1);
  const Answer answer = Await(list);
  EXPECT_EQ(answer.parts, 2);
  EXPECT_EQ(IdsOf(answer), by_deadline);
}

TEST_F(LeaseReadsTest, ManyKeysOfALeaseAreReadInTheBackgroundFromOneState) {
  Start();
  Lead();
  Grant(1, 60);
  for (int i = 0; i < kMany; ++i) Put(NumberedKey(i), "", 1);
  Settle();
  const std::string query = "lease_time_to_live { ID: 1 keys: true }";
  EXPECT_LT(CursorWork([&] { Call(query); }), kInlineWorkMax);
  Call(query);  // As a front end repeats a slow call.
  ASSERT_OK(Write("lease_revoke { ID: 1 }").status);
  Settle();
  const auto results = Take<ipc::RoutedResult>(raft);
  ASSERT_EQ(results.size(), 1);
  EXPECT_EQ(results[0].header.caller, kOtherId);
  const auto response = Answer{.bytes = results[0].payload}.As<pb::LeaseTimeToLiveResponse>();
  EXPECT_EQ(response.ttl(), 60);
  ASSERT_EQ(response.keys_size(), kMany);
  for (int i = 0; i < kMany; ++i) ASSERT_EQ(response.keys(i), NumberedKey(i));
}

TEST_F(LeaseReadsTest, PermissionCheckSkipsTheKeysAndDeletedRowsOfAPermittedRange) {
  Start();
  Lead();
  // Lease 2 and lease 4 also have a forbidden key. The keys of 3 and 4 are deleted.
  for (const int64_t lease : {1, 2, 3, 4}) {
    Grant(lease, 60);
    for (int i = 0; i < kMany; ++i) Put(absl::StrCat("k", lease, NumberedKey(i)), "", lease);
    if (lease % 2 == 0) Put(absl::StrCat("m", lease), "", lease);
    Put(absl::StrCat("x", lease), "", lease);
  }
  ASSERT_OK(Write("delete_range { key: 'k3' range_end: 'k5' }").status);
  const std::string ann = EnableAuth({{"a", "b"}, {"k", "l"}, {"x", "y"}});
  for (const int64_t lease : {1, 2, 3, 4}) {
    EXPECT_LT(CursorWork([&] { EXPECT_EQ(MayRenew(lease, ann), lease % 2 == 1) << lease; }), 5000);
  }
  uint64_t list = 0;
  EXPECT_LT(CursorWork([&] { list = Ask("lease_leases {}" + ann); }), kInlineWorkMax);
  EXPECT_EQ(Await(list).status, errors::kPermissionDenied.status());
}

TEST_F(LeaseReadsTest, PermissionCheckAgreesWithACheckOfEachKey) {
  Start();
  Lead();
  const std::vector<std::string> keys = {"a", "b", "bb", "c", "d", "e", "f", "g", "h"};
  const std::vector<KeyRange> ranges = {{"b", "c"}, {"d", "e"}, {"f", "fa"}, {"h", ""}};
  const auto permitted = [&](const std::string& key) {
    return std::ranges::any_of(ranges, [&](const KeyRange& range) { return range.Contains(key); });
  };
  std::vector<bool> expected;
  for (int64_t subset = 0; subset < 1 << keys.size(); ++subset) {
    Grant(subset + 1, 60);
    expected.push_back(true);
    for (size_t i = 0; i < keys.size(); ++i) {
      if ((subset >> i & 1) == 0) continue;
      const std::string key = absl::StrCat(keys[i], subset);
      Put(key, "", subset + 1);
      if (!permitted(key)) expected.back() = false;
    }
  }
  const std::string ann = EnableAuth(ranges);
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(MayRenew(static_cast<int64_t>(i) + 1, ann), expected[i]) << i;
  }
}

}  // namespace
}  // namespace bulkhead::applier
