// Disks that stall or crawl, and daemons that hang, die or keep crashing.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "tests/e2e/harness/faulty_cluster.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

using namespace std::chrono_literals;
using testing::AnyOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;
using testing::StartsWith;

constexpr const char* kHandOver = "handing over leadership because of a stall";
constexpr const char* kHung = "killing a daemon that is hung";

// The election timeout is longer than a test's patience, so waiting it out is a failure. A stopped
// daemon stays stopped.
Words NoTimeouts(const std::string& stall_timeout) {
  return {"--election-timeout=50000", "--daemon-hang-timeout=0",
          "--disk-stall-timeout=" + stall_timeout};
}

void SignalDaemon(Member& member, const std::string& daemon, int number) {
  ASSERT_EQ(kill(member.DaemonPids("bulkhead-" + daemon).at(0), number), 0);
}

// Asks the log, because a member whose applier is stopped answers no Status.
void WaitUntilItLeads(const Member& member, uint64_t after_term) {
  WaitFor(member.name() + " to lead", [&] {
    const auto terms = member.Logged("became leader", "term");
    return !terms.empty() && std::stoull(terms.back()) > after_term;
  });
}

void WaitForAnotherLeader(Member& witness, const pb::StatusResponse& before) {
  WaitFor("another leader", [&] {
    const auto status = witness.client().Status().value();
    return status.leader() != 0 && status.leader() != before.leader() &&
           status.raftterm() > before.raftterm();
  });
}

absl::StatusOr<int64_t> Renew(const Member& member, int64_t lease) {
  Client client(member.client_port().Address());
  const auto stream = client.LeaseKeepAlive();
  stream->Send("ID: " + std::to_string(lease));
  const auto response = stream->Read();
  if (!response.ok()) return response.status();
  return response->ttl();
}

Member& Third(Cluster& cluster, const Member& first, const Member& second) {
  for (Member& member : cluster.members()) {
    if (&member != &first && &member != &second) return member;
  }
  throw std::logic_error("there is no third member");
}

TEST(StalledDiskTest, FollowersCommitWithoutTheLeadersDisk) {
  FaultyCluster cluster(3, NoTimeouts("10m"));
  Member& leader = cluster.Leader();
  const uint64_t term = cluster.Term();
  cluster.disk(leader).SetRules({"any hang " + leader.DataDir()});
  WriteLoad load(cluster, kGentle);
  load.WaitForProgress();
  load.StopAndVerify();
  EXPECT_TRUE(cluster.disk(leader).WasHit());
  EXPECT_EQ(cluster.Term(), term);
}

TEST(StalledDiskTest, TheLeaderHandsOverAndLaterCatchesUp) {
  FaultyCluster cluster(3, NoTimeouts("1s"));
  Member& leader = cluster.Leader();
  cluster.disk(leader).SetRules({"any hang " + leader.DataDir()});
  WriteLoad load(cluster, kGentle);
  WaitFor("the hand-over", [&] { return &cluster.Leader() != &leader; });
  WaitUntilLogged(leader, kHandOver);
  EXPECT_THAT(leader.Logged(kHandOver, "stalled"), Contains("disk"));
  load.WaitForProgress();

  Member& follower = Third(cluster, leader, cluster.Leader());
  cluster.disk(leader).Heal();
  follower.process().KillAll();  // So that the healed disk is needed.
  load.WaitForProgress();
  load.StopAndVerify();
}

TEST(StalledDiskTest, WithOneMovingDiskNothingIsAcknowledgedAndNobodyTakesOver) {
  FaultyCluster cluster(3, NoTimeouts("1s"));
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const uint64_t term = cluster.Term();
  for (Member* member : {&follower, &leader}) {
    cluster.disk(*member).SetRules({"sync hang " + member->WalDir()});
  }
  Client hasty(leader.client_port().Address(), {.timeout = 3s});
  EXPECT_TRUE(absl::IsDeadlineExceeded(hasty.Set("k", "v").status()));
  EXPECT_EQ(cluster.Term(), term);
  EXPECT_EQ(CountLogged(leader, kHandOver), 0);
  for (const Member* member : {&follower, &leader})
    WaitUntilLogged(*member, "this member is stalled");

  cluster.disk(follower).Heal();
  WaitFor("the hand-over", [&] {
    SetUntilAcknowledged(follower, "k", "v");
    return &cluster.Leader() != &leader;
  });
}

// Heartbeats confirm reads without any disk.
TEST(StalledDiskTest, ProbesFailWhileNoWriteCanCommit) {
  FaultyCluster cluster(3, {"--daemon-hang-timeout=0"});
  const auto wait_for_status = [&](const std::string& status) {
    for (Member& member : cluster.members()) {
      for (const char* probe : {"/health", "/readyz"}) {
        WaitFor(member.name() + probe + " to answer " + status, [&] {
          return HttpGet(member.client_port(), probe).starts_with("HTTP/1.1 " + status);
        });
      }
    }
  };
  for (Member& member : cluster.members()) {
    cluster.disk(member).SetRules({"sync hang " + member.WalDir()});
  }
  EXPECT_FALSE(cluster[0].client().Set("k", "v").ok());
  wait_for_status("503");
  for (Member& member : cluster.members()) cluster.disk(member).Heal();
  wait_for_status("200");
}

TEST(StalledDiskTest, TheOnlyMemberAnswersAPutOnlyOnceItIsSynced) {
  FaultyCluster cluster(1, {"--daemon-hang-timeout=0"});
  Member& member = cluster[0];
  cluster.disk(member).SetRules({"sync hang " + member.WalDir()});
  auto put = std::async([&] { return member.client().Set("k", "v"); });
  WaitFor("the sync", [&] { return cluster.disk(member).WasHit(); });
  EXPECT_EQ(put.wait_for(300ms), std::future_status::timeout);
  cluster.disk(member).Heal();
  ASSERT_OK(put.get());
  cluster.CutPower({&member}, 1);
  cluster.Start();
  EXPECT_EQ(member.client().Get("k"), "v");
}

TEST(SlowDisksTest, NobodyHandsOver) {
  FaultyCluster cluster(3, NoTimeouts("200ms"));
  for (Member& member : cluster.members()) {
    cluster.disk(member).SetRules({"sync delay=400 " + member.WalDir()});
  }
  // Until each disk has shown that it is slow, a hand-over may be right.
  for (Member& member : cluster.members()) SetUntilAcknowledged(member, "k", "v");
  const uint64_t term = cluster.Term();
  const WriteLoad load(cluster, kGentle);
  for (int i = 0; i < 6; ++i) ASSERT_OK(cluster[i % 3].client().Set("k", "v"));
  EXPECT_EQ(cluster.Term(), term);
}

TEST(SlowDisksTest, ASyncLongerThanTheElectionTimeoutStillAllowsElections) {
  FaultyCluster cluster(3, {"--election-timeout=500"});
  for (Member& member : cluster.members()) member.process().KillAll();
  for (Member& member : cluster.members()) {
    cluster.disk(member).SetRules({"sync delay=600 " + member.WalDir()});
  }
  cluster.Start();
  SetUntilAcknowledged(cluster.Follower(), "k", "cold start");
  cluster.Leader().process().KillAll();
  SetUntilAcknowledged(cluster.Follower(), "k", "failover");
}

struct LeaderStall {
  const char* name;
  const char* stopped_daemon;  // Or else its disk hangs.
};

std::ostream& operator<<(std::ostream& out, const LeaderStall& stall) { return out << stall.name; }

class StuckLeaderTest : public testing::TestWithParam<LeaderStall> {};

TEST_P(StuckLeaderTest, ExpiresNoLeaseThatItsSuccessorRenewed) {
  constexpr int64_t kTtl = 6;
  constexpr int64_t kKept = 1;
  constexpr int64_t kNeglected = 2;
  FaultyCluster cluster(3, {"--election-timeout=1000", "--daemon-hang-timeout=0"});
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  for (const int64_t lease : {kKept, kNeglected}) {
    ASSERT_OK(follower.client().LeaseGrant(kTtl, lease));
    ASSERT_OK(follower.client().Set(std::to_string(lease), "v", lease));
  }
  const char* daemon = GetParam().stopped_daemon;
  if (daemon != nullptr) {
    SignalDaemon(leader, daemon, SIGSTOP);
  } else {
    cluster.disk(leader).SetRules({"any hang " + leader.DataDir()});
    ASSERT_OK(follower.client().Set("k", "v"));
  }
  // Once this one has gone, the stuck member's deadlines for both are past.
  WaitFor("the neglected lease to expire", [&] {
    if (Renew(follower, kKept).value_or(kTtl) != kTtl) throw std::runtime_error("it expired");
    return follower.client().Get(std::to_string(kNeglected)) == "<none>";
  });

  if (daemon != nullptr) SignalDaemon(leader, daemon, SIGCONT);
  cluster.disk(leader).Heal();
  for (int i = 0; i < 3; ++i) {
    WaitFor("a renewal", [&] { return Renew(leader, kKept).ok(); });
    SetUntilAcknowledged(leader, "k", "v");
  }
  EXPECT_EQ(leader.client().Get(std::to_string(kKept)), "v");
}

INSTANTIATE_TEST_SUITE_P(Each, StuckLeaderTest,
                         testing::Values(LeaderStall{"Disk", nullptr},
                                         LeaderStall{"Applier", "apply"},
                                         LeaderStall{"Raft", "raft"}));

TEST(StalledApplierTest, TheLeaderHandsOverEvenWhenAFollowerIsDown) {
  FaultyCluster cluster(3, NoTimeouts("1s"));
  cluster.Follower().process().KillAll();
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const auto before = follower.client().Status().value();
  SignalDaemon(leader, "apply", SIGSTOP);
  SetUntilAcknowledged(follower, "k", "v");
  WaitForAnotherLeader(follower, before);
  WaitUntilLogged(leader, kHandOver);
  EXPECT_THAT(leader.Logged(kHandOver, "stalled"), Contains("applier"));
}

TEST(StalledApplierTest, OneSlowSyncDoesNotDisqualifyAnIdleFollowerForEver) {
  FaultyCluster cluster(3, NoTimeouts("1s"));
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const auto before = follower.client().Status().value();
  for (Member* member : {&follower, &Third(cluster, leader, follower)}) {
    cluster.disk(*member).SetRules({"sync delay=800 " + member->WalDir()});
  }
  SignalDaemon(leader, "apply", SIGSTOP);
  SetUntilAcknowledged(follower, "k", "v");
  WaitForAnotherLeader(follower, before);
}

TEST(StalledApplierTest, ConfirmsNoRenewalAndARenewalAloneCausesTheHandOver) {
  FaultyCluster cluster(3, NoTimeouts("1s"));
  ASSERT_OK(cluster[0].client().LeaseGrant(600, 1));
  cluster.ExpectSameData();
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const uint64_t term = cluster.Term();
  SignalDaemon(leader, "apply", SIGSTOP);
  WaitFor("a renewal", [&] { return Renew(follower, 1).ok(); });
  EXPECT_GT(follower.client().Status().value().raftterm(), term);
}

TEST(StalledApplierTest, AStalledMemberWithTheOnlyElectableLogIsElected) {
  FaultyCluster cluster(3, {"--daemon-hang-timeout=0"});
  Member& behind = cluster.Follower();
  behind.process().KillAll();
  Member& leader = cluster.Leader();
  Member& stalled = Third(cluster, behind, leader);
  const uint64_t term = cluster.Term();
  SignalDaemon(stalled, "apply", SIGSTOP);
  cluster.disk(stalled).SetRules({"sync delay=600 " + stalled.WalDir()});
  for (int i = 0; i < 2; ++i) SetUntilAcknowledged(leader, "k", "v");
  leader.process().KillAll();

  behind.Start();
  WaitUntilItLeads(stalled, term - 1);
  behind.WaitUntilReady();
  EXPECT_EQ(behind.client().Get("k"), "v");
}

TEST(FailoverTest, DoesNotWaitOutTheElectionTimeout) {
  Cluster cluster(3, NoTimeouts("10m"));
  WriteLoad load(cluster, kGentle);
  load.WaitForProgress();
  uint64_t term = cluster.Term();
  cluster.Leader().KillDaemon("bulkhead-raft");
  load.WaitForProgress();
  EXPECT_GT(cluster.Term(), term);

  // With no supervisor to restart it, only the others can end the wait.
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const auto before = follower.client().Status().value();
  leader.process().Signal(SIGSTOP);
  SignalDaemon(leader, "raft", SIGKILL);
  WaitForAnotherLeader(follower, before);
  leader.process().Signal(SIGCONT);
  load.WaitForProgress();

  term = cluster.Term();
  cluster.Leader().process().KillAll();
  load.WaitForProgress();
  EXPECT_GT(cluster.Term(), term);
  load.StopAndVerify();
}

TEST(FailoverTest, APausedLeaderServesNoStaleReadWhenItWakes) {
  Cluster cluster(3, {"--election-timeout=500", "--daemon-hang-timeout=0"});
  for (int round = 0; round < 3; ++round) {
    Member& leader = cluster.Leader();
    Member& follower = cluster.Follower();
    const auto read = [&] { return leader.client().Range("key: 'k'"); };
    // These leave it with read rounds under way, whose replies it finds when it wakes.
    std::jthread early([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) read().IgnoreError();
    });
    SetUntilAcknowledged(leader, "k", "old");
    SignalDaemon(leader, "raft", SIGSTOP);
    early.request_stop();
    const auto before = leader.client().Status().value();
    if (before.leader() == before.header().member_id()) WaitForAnotherLeader(follower, before);
    const int64_t revision = SetUntilAcknowledged(follower, "k", "new");

    auto late = std::async(read);
    EXPECT_FALSE(late.wait_for(100ms) == std::future_status::ready && late.get().ok());
    SignalDaemon(leader, "raft", SIGCONT);
    if (const auto answer = late.valid() ? late.get() : read(); answer.ok()) {
      EXPECT_GE(answer->kvs(0).mod_revision(), revision);
    }
  }
}

TEST(HangTest, EachStoppedDaemonIsRestarted) {
  Cluster cluster(1, {"--daemon-hang-timeout=1s", "--frontends=1"});
  Member& member = cluster[0];
  WriteLoad load(cluster, kGentle);
  for (const std::string daemon : {"raft", "wal", "apply", "api"}) {
    load.WaitForProgress();
    const pid_t pid = member.DaemonPids("bulkhead-" + daemon).at(0);
    ASSERT_EQ(kill(pid, SIGSTOP), 0);
    WaitFor(daemon + " to be found hung", [&] {
      return testing::Value(member.Logged(kHung, "pid"), Contains(std::to_string(pid)));
    });
    EXPECT_THAT(member.Logged(kHung, "daemon"), Contains(daemon));
  }
  load.WaitForProgress();
  load.StopAndVerify();
}

TEST(HangTest, DaemonsThatWaitForTheirDiskAreLeftAlone) {
  FaultyCluster cluster(1, {"--daemon-hang-timeout=1s"});
  Member& member = cluster[0];
  ASSERT_OK(member.client().Set("k", "v"));
  // A new applier opens its store on the thread that answers the supervisor.
  cluster.disk(member).SetRules({"any hang " + member.DataDir()});
  member.KillDaemon("bulkhead-apply");
  Client hasty(member.client_port().Address(), {.timeout = 4s});
  EXPECT_FALSE(hasty.Set("k", "held up").ok());
  cluster.disk(member).Heal();
  SetUntilAcknowledged(member, "k", "v");
  EXPECT_THAT(member.Logged(kHung, "daemon"), Not(Contains(AnyOf("wal", "apply"))));
}

TEST(CrashLoopTest, TakesTheMemberDownByASignalWhetherRunsAreShortOrNot) {
  FaultyCluster quick(1, {}, Cluster::kNotStarted);
  FaultyCluster slow(1, {}, Cluster::kNotStarted);
  quick.disk(quick[0]).SetRules({"write crash " + quick[0].WalDir() + "/spare"});
  slow.disk(slow[0]).SetRules(
      {"write delay=2000 " + StoreDir(slow[0]) + "/", "write crash " + StoreDir(slow[0]) + "/"});
  quick[0].Start();
  slow[0].Start();
  for (const auto& [member, daemon] :
       {std::pair(quick.members().begin(), "wal"), std::pair(slow.members().begin(), "apply")}) {
    for (size_t deaths = 1; deaths <= 12; ++deaths)
      WaitUntilLogged(*member, "a daemon died", deaths);
    // Restart=on-abnormal restarts a unit that dies by this signal, but not one that exits.
    EXPECT_EQ(member->process().Wait(), "signal " + std::to_string(SIGABRT));
    EXPECT_THAT(member->Logged("a daemon keeps crashing", "daemon"), ElementsAre(daemon));
  }
}

TEST(BlockedLogTest, LinesAreDroppedAndCountedAndNobodyWaits) {
  Cluster cluster(1, {"--log-level=debug"}, Cluster::kNotStarted);
  Member& member = cluster[0];
  const std::string path = member.home() + "/log";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const Fd pipe(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  member.AddFlags({"--log-outputs=" + path});
  member.Start();
  ASSERT_OK(member.client().Set("k", "v"));

  // Each of these is quoted in a line of the log.
  const std::string body = '"' + std::string(200'000, 'x') + '"';
  const std::string request =
      "POST /v3/lease/keepalive HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
      "Content-Length: " +
      std::to_string(body.size()) + "\r\n\r\n" + body;
  for (int i = 0; i < 80; ++i) {
    EXPECT_THAT(Exchange(member.client_port(), request), StartsWith("HTTP/1.1 "));
  }
  member.KillDaemon("bulkhead-wal");
  ASSERT_OK(member.client().Set("k", "v"));

  std::string log;
  WaitFor("the dropped lines to be counted", [&] {
    std::string bytes(1 << 20, '\0');
    for (ssize_t count = 0; (count = read(pipe.get(), bytes.data(), bytes.size())) > 0;) {
      log.append(bytes, 0, count);
    }
    return log.find(R"(the output was slow","component":"supervisor","lines":)") !=
           std::string::npos;
  });
}

}  // namespace
}  // namespace bulkhead::e2e
