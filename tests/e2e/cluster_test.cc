#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "daemons/wal/recovery.h"
#include "tests/e2e/harness/short_log.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class ClusterSizeTest : public testing::TestWithParam<size_t> {};

TEST_P(ClusterSizeTest, EveryMemberServesTheSameStore) {
  Cluster cluster(GetParam());
  int64_t revision = 1;
  for (Member& writer : cluster.members()) {
    EXPECT_EQ(writer.client().Set("k", writer.name()).value(), ++revision);
    for (Member& reader : cluster.members()) EXPECT_EQ(reader.client().Get("k"), writer.name());
  }
  cluster.ExpectSameData();

  const auto list = cluster[0].client().MemberList().value();
  ASSERT_EQ(list.members_size(), GetParam());
  for (const pb::Member& listed : list.members()) {
    Member& member = cluster[std::stoul(listed.name().substr(1))];
    EXPECT_THAT(listed.peerurls(), ElementsAre(member.peer_port().Url()));
    EXPECT_THAT(listed.clienturls(), ElementsAre(member.client_port().Url()));
    const auto status = member.client().Status().value();
    EXPECT_EQ(status.header().member_id(), listed.id());
    EXPECT_EQ(status.header().cluster_id(), list.header().cluster_id());
    EXPECT_EQ(status.header().revision(), revision);
    EXPECT_EQ(status.version(), "3.7.4");
    EXPECT_GT(status.dbsize(), 0);
    EXPECT_GE(status.raftappliedindex(), revision);
    EXPECT_EQ(status.errors_size(), 0);
    EXPECT_THAT(HttpGet(member.client_port(), "/health"),
                AllOf(StartsWith("HTTP/1.1 200"), HasSubstr(R"({"health":"true","reason":""})")));
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, ClusterSizeTest, testing::Values(1, 3, 5));

TEST(ClusterTest, HashKvFollowsTheHistory) {
  Cluster cluster(1);
  Client& client = cluster[0].client();
  ASSERT_OK(client.Set("k", "one"));
  const uint32_t first = client.HashKv(0).value().hash();
  ASSERT_OK(client.Set("k", "two"));
  EXPECT_NE(client.HashKv(0).value().hash(), first);
  EXPECT_EQ(client.HashKv(2).value().hash(), first);
  EXPECT_TRUE(absl::IsOutOfRange(client.HashKv(4).status()));
}

TEST(ClusterTest, FiveMembersServeWithTwoDownButNotThree) {
  Cluster cluster(5);
  for (int i = 0; i < 2; ++i) cluster.Leader().process().KillAll();
  Member& survivor = cluster.Leader();
  ASSERT_OK(survivor.client().Set("k", "v"));

  cluster.Follower().process().KillAll();
  Client hasty(survivor.client_port().Address(), {.timeout = std::chrono::milliseconds(500)});
  EXPECT_FALSE(hasty.Set("other", "v").ok());
  EXPECT_FALSE(hasty.Range("key: 'k'").ok());
  WaitFor("the leader to step down",
          [&] { return survivor.client().Status().value().leader() == 0; });
  EXPECT_EQ(survivor.client().Range("key: 'k' serializable: true").value().count(), 1);
  EXPECT_THAT(survivor.client().Status().value().errors(), ElementsAre("etcdserver: no leader"));
  EXPECT_THAT(HttpGet(survivor.client_port(), "/health"),
              AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("RAFT NO LEADER")));
  EXPECT_THAT(HttpGet(survivor.client_port(), "/health?serializable=true"),
              StartsWith("HTTP/1.1 200"));

  cluster.Start();
  for (Member& member : cluster.members()) EXPECT_EQ(member.client().Get("k"), "v");
}

TEST(ClusterTest, AMemberCutOffFromTheOthersDoesNotRaiseItsTerm) {
  Cluster cluster(3, {"--heartbeat-interval=50", "--election-timeout=500"});
  Member& leader = cluster.Leader();
  cluster.Follower().process().KillAll();
  Member& lonely = cluster.Follower();
  const uint64_t term = cluster.Term();
  Client strict(lonely.client_port().Address(), {.require_leader = true});
  const auto stream = strict.Watch();
  ASSERT_TRUE(CreateWatcher(*stream, "key: 'k'").created());
  leader.process().KillAll();
  // The stream ends after three election timeouts without a leader.
  EXPECT_TRUE(absl::IsUnavailable(stream->Read().status()));
  EXPECT_EQ(lonely.client().Status().value().raftterm(), term);
}

TEST(ClusterTest, SigtermHandsOverLeadershipBeforeStopping) {
  Cluster cluster(3);
  WriteLoad load(cluster);
  load.WaitForProgress();
  Member& old_leader = cluster.Leader();
  const uint64_t old_id = old_leader.client().Status().value().leader();
  const auto daemons = old_leader.process().Children();
  old_leader.Stop();

  // Not waited for: a successor must be there by the time that the old leader has gone.
  std::set<uint64_t> leaders;
  for (Member& member : cluster.members()) {
    if (member.Running()) leaders.insert(member.client().Status().value().leader());
  }
  leaders.erase(0);
  leaders.erase(old_id);
  EXPECT_EQ(leaders.size(), 1);
  EXPECT_THAT(old_leader.Log(), Not(HasSubstr("without having handed over")));
  for (const auto& [name, pid] : daemons) EXPECT_NE(kill(pid, 0), 0) << name << " is left";

  load.WaitForProgress();
  cluster.Start();
  load.StopAndVerify();
}

TEST(LogTest, OldSegmentsAreDeleted) {
  Cluster cluster(1, ShortLog());
  const std::string first = cluster[0].WalDir() + "/" + wal::SegmentName(1);
  ASSERT_TRUE(std::filesystem::exists(first));
  int64_t revision = 0;
  WaitFor("the first segment to go", [&] {
    revision = cluster[0].client().Set("k", std::string(20 << 10, 'v')).value();
    return !std::filesystem::exists(first);
  });
  cluster[0].process().KillAll();
  cluster.Start();
  EXPECT_EQ(cluster[0].client().Range("key: 'k'").value().kvs(0).version(), revision - 1);
}

TEST(LogTest, AFollowerCatchesUpFromTheLeadersFiles) {
  Cluster cluster(3);
  Member& follower = cluster.Follower();
  follower.Stop();
  for (int i = 0; i < 100; ++i) {
    ASSERT_OK(cluster.Leader().client().Set(std::to_string(i), std::string(50 << 10, 'v')));
  }
  // Now nobody has those entries in memory.
  for (Member& member : cluster.members()) {
    if (member.Running()) member.Stop();
  }
  cluster.Start();
  EXPECT_EQ(follower.client().Revision(), 101);
  cluster.ExpectSameData();
}

TEST(LogTest, AFollowerThatIsTooFarBehindGetsASnapshot) {
  Cluster cluster(3, ShortLog());
  Member& follower = cluster.Follower();
  ASSERT_OK(follower.client().Set("doomed", "v"));
  follower.Stop();

  Client& client = cluster.Leader().client();
  ASSERT_OK(client.DeleteRange("key: 'doomed'"));
  ASSERT_OK(client.LeaseGrant(600, 1));
  ASSERT_OK(client.Set("leased", "v", 1));
  for (int i = 0; i < 10; ++i) ASSERT_OK(client.Set(std::to_string(i), std::string(1 << 20, 'v')));
  ASSERT_OK(client.Compact(3));
  LeaveBehind(cluster, client, follower);

  cluster.Start();
  cluster.ExpectSameData();
  EXPECT_EQ(follower.client().Get("doomed"), "<none>");
  EXPECT_TRUE(absl::IsOutOfRange(follower.client().Range("key: 'doomed' revision: 2").status()));

  follower.process().KillAll();
  cluster.Start();
  ASSERT_OK(follower.client().LeaseRevoke(1));
  EXPECT_EQ(follower.client().Get("leased"), "<none>");
  cluster.ExpectSameData();
}

TEST(LogTest, AWatchGoesOnAcrossASnapshot) {
  Cluster cluster(3, ShortLog());
  Member& follower = cluster.Follower();
  Client& client = cluster.Leader().client();
  const auto stream = follower.client().Watch();
  CreateWatcher(*stream, "key: 'filler'");
  // With the supervisor stopped, Raft stays dead while the front end keeps its clients.
  const pid_t raft = follower.DaemonPids("bulkhead-raft").at(0);
  follower.process().Signal(SIGSTOP);
  kill(raft, SIGKILL);
  const int64_t last = LeaveBehind(cluster, client, follower);
  follower.process().Signal(SIGCONT);
  int64_t next = 2;
  for (const auto& event : ReadEvents(*stream, last - 1)) {
    ASSERT_EQ(event.kv().mod_revision(), next++);
  }
}

class EtcdctlTest : public testing::Test {
 protected:
  Words CommandLine(const Words& arguments) {
    std::string endpoints = "--endpoints=";
    for (Member& member : cluster_.members()) endpoints += member.client_port().Url() + ",";
    endpoints.pop_back();
    Words words = {"etcdctl", endpoints, "--dial-timeout=30s", "--command-timeout=30s"};
    words.insert(words.end(), arguments.begin(), arguments.end());
    return words;
  }

  std::string Run(const Words& arguments, const std::string& input = "") {
    Process etcdctl({.words = CommandLine(arguments), .input = input});
    EXPECT_EQ(etcdctl.Wait(), "exit 0") << etcdctl.Output();
    return etcdctl.Output();
  }

  Cluster cluster_{3};
};

TEST_F(EtcdctlTest, KeysWatchesAndLeases) {
  EXPECT_EQ(Run({"put", "dir/a", "1"}), "OK\n");
  EXPECT_EQ(Run({"txn"}, "value(\"dir/a\") = \"1\"\n\nput dir/b 2\n\nput dir/b no\n\n"),
            "SUCCESS\n\nOK\n");
  EXPECT_EQ(Run({"get", "--prefix", "dir/"}), "dir/a\n1\ndir/b\n2\n");
  const Process watch({.words = CommandLine({"watch", "--prefix", "dir/", "--rev=3"})});
  EXPECT_EQ(Run({"del", "dir/a"}), "1\n");
  WaitFor("etcdctl watch", [&] { return watch.Output() == "PUT\ndir/b\n2\nDELETE\ndir/a\n\n"; });
  EXPECT_EQ(Run({"compaction", "3"}), "compacted revision 3\n");

  const std::string id = Run({"lease", "grant", "600"}).substr(sizeof "lease", 16);
  EXPECT_EQ(Run({"put", "leased", "v", "--lease=" + id}), "OK\n");
  EXPECT_THAT(Run({"lease", "keep-alive", "--once", id}), HasSubstr("keepalived with TTL(600)"));
  EXPECT_THAT(Run({"lease", "timetolive", "--keys", id}), HasSubstr("attached keys([leased])"));
  cluster_.ExpectSameData();  // The list is local.
  EXPECT_EQ(Run({"lease", "list"}), "found 1 leases\n" + id + "\n");
  EXPECT_THAT(Run({"lease", "revoke", id}), HasSubstr("revoked"));
  EXPECT_EQ(Run({"get", "leased"}), "");
}

TEST_F(EtcdctlTest, EndpointsAndMembers) {
  EXPECT_EQ(Run({"put", "k", "v"}), "OK\n");
  cluster_.ExpectSameData();
  const std::string hash = std::to_string(cluster_[0].client().HashKv(0).value().hash());
  const std::string status = Run({"endpoint", "status"});
  const std::string health = Run({"endpoint", "health"});
  const std::string hashes = Run({"endpoint", "hashkv"});
  const std::string members = Run({"member", "list"});
  for (Member& member : cluster_.members()) {
    const std::string url = member.client_port().Url();
    EXPECT_THAT(status, ContainsRegex(url + ", [0-9a-f]+, 3.7.4, "));
    EXPECT_THAT(health, HasSubstr(url + " is healthy"));
    EXPECT_THAT(hashes, HasSubstr(absl::StrCat(url, ", ", hash)));
    EXPECT_THAT(members, HasSubstr(absl::StrCat("started, ", member.name(), ", ",
                                                member.peer_port().Url(), ", ", url, ", false")));
  }
}

}  // namespace
}  // namespace bulkhead::e2e
