// Power cuts at seeded points: what was not synced is dropped or torn in the real files.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/e2e/harness/faulty_cluster.h"
#include "tests/e2e/harness/short_log.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

using namespace std::chrono_literals;

// When the power fails: after one of the first `calls` calls of a kind, below the member's
// directory.
struct Moment {
  const char* name;
  const char* operation;
  const char* path;
  uint64_t calls;
  bool while_starting = false;
  bool defragmenting = false;
};

std::ostream& operator<<(std::ostream& out, const Moment& moment) { return out << moment.name; }

constexpr std::array kMoments = {
    Moment{"Append", "any", "/wal", 40},
    Moment{"NewSegment", "any", "/wal/spare", 20},
    Moment{"Flush", "any", "/store", 45},
    Moment{"LogCut", "remove", "/wal", 1},
    Moment{.name = "Defragmentation",
           .operation = "any",
           .path = "/store",
           .calls = 120,
           .defragmenting = true},
    Moment{.name = "LogRecovery",
           .operation = "any",
           .path = "/wal",
           .calls = 28,
           .while_starting = true},
    Moment{.name = "StoreRecovery",
           .operation = "any",
           .path = "/store",
           .calls = 25,
           .while_starting = true},
};

std::string CutRule(const Member& member, const Moment& moment, uint64_t random) {
  return std::string(moment.operation) + " cut=" + std::to_string(1 + random % moment.calls) + " " +
         member.DataDir() + "/member" + moment.path;
}

// Keeps the member's disk busy until its rule switches it off.
void WorkUntilOff(FaultyCluster& cluster, Member& member, bool defragmenting) {
  Client hasty(member.client_port().Address(), {.timeout = 200ms});
  const std::string value = RandomBytes(20'000, 1);
  WaitFor("the power to fail", [&] {
    if (!member.Running()) throw std::runtime_error(member.name() + " could not go on");
    hasty.Set("bulk", value).IgnoreError();
    if (defragmenting) Defragment(hasty).IgnoreError();
    return cluster.disk(member).IsOff();
  });
}

std::vector<Member*> Everyone(Cluster& cluster) {
  std::vector<Member*> members;
  for (Member& member : cluster.members()) members.push_back(&member);
  return members;
}

void LosePowerAt(const Moment& moment, FaultyCluster& cluster, bool everywhere, uint64_t seed) {
  std::mt19937_64 random(seed);
  Member& member = cluster[random() % cluster.members().size()];
  const std::vector<Member*> victims = everywhere ? Everyone(cluster) : std::vector{&member};
  if (moment.while_starting) cluster.CutPower(victims, random());
  cluster.disk(member).SetRules({CutRule(member, moment, random())});
  for (Member* victim : victims) {
    if (moment.while_starting) victim->Start();
  }
  WorkUntilOff(cluster, member, moment.defragmenting);
  cluster.CutPower(victims, random());
  cluster.Start();
}

// Takes the moments in turn, so that each recovery begins with what another kind of cut left.
void LosePowerUnderLoad(size_t members, bool everywhere, uint64_t rounds) {
  FaultyCluster cluster(members, ShortLog());
  WriteLoad load(cluster, kGentle);
  for (const uint64_t seed : test::Seeds(rounds * kMoments.size())) {
    const Moment& moment = kMoments.at(seed % kMoments.size());
    std::cout << "seed " << seed << ": " << moment << '\n' << std::flush;
    // Keeps the store small, and puts purges among the work that is cut short.
    cluster[0].client().Compact(cluster[0].client().Revision()).IgnoreError();
    load.WaitForProgress();
    LosePowerAt(moment, cluster, everywhere, seed);
  }
  load.WaitForProgress();
  load.StopAndVerify();
}

TEST(PowerLossTest, OnTheOnlyMember) { LosePowerUnderLoad(1, true, 2); }

TEST(PowerLossTest, OnOneOfThree) { LosePowerUnderLoad(3, false, 1); }

TEST(PowerLossTest, OnAllThreeAtOnce) { LosePowerUnderLoad(3, true, 1); }

TEST(PowerLossTest, DuringTheFirstStart) {
  for (const uint64_t seed : test::Seeds(12)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    FaultyCluster cluster(1, {}, Cluster::kNotStarted);
    Member& member = cluster[0];
    const std::array moments = {Moment{"Any", "any", "", 14}, Moment{"Log", "any", "/wal", 34},
                                Moment{"Store", "any", "/store", 70}};
    cluster.disk(member).SetRules({CutRule(member, moments.at(seed % 3), std::mt19937_64(seed)())});
    member.Start();
    WorkUntilOff(cluster, member, /*defragmenting=*/true);
    cluster.CutPower({&member}, seed);
    cluster.Start();
    ASSERT_OK(member.client().Set("k", "v"));
  }
}

TEST(PowerLossTest, WhileTheStoreRecordsItsNewFiles) {
  FaultyCluster cluster(1);
  Member& member = cluster[0];
  for (const uint64_t seed : test::Seeds(16)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    // The record holds the key, so it takes several sectors.
    const std::string key = RandomBytes(2000, seed);
    ASSERT_OK(member.client().Set(key, "v"));
    cluster.disk(member).SetRules(
        {CutRule(member, {"Manifest", "write", "/store/db-1/MANIFEST", 3}, seed)});
    WorkUntilOff(cluster, member, /*defragmenting=*/true);
    cluster.CutPower({&member}, seed);
    cluster.Start();
    ASSERT_EQ(member.client().Get(key), "v");
  }
}

TEST(PowerLossTest, DuringTheInstallationOfASnapshot) {
  FaultyCluster cluster(3, Patient() + ShortLog() + Words{"--election-timeout=2000"});
  Member& follower = cluster.Follower();
  disk_faults::FaultyDisk& disk = cluster.disk(follower);
  Client& client = cluster.Leader().client();
  WriteLoad load(cluster, kGentle);
  for (const uint64_t seed : test::Seeds(5)) {
    std::cout << "seed " << seed << '\n' << std::flush;
    std::mt19937_64 random(seed);
    load.WaitForProgress();
    cluster.CutPower({&follower}, random());
    LeaveBehind(cluster, client, follower);
    disk.SetRules({"any hang " + StoreDir(follower) + "/staged"});
    follower.Start();
    WaitFor("a snapshot to arrive", [&] { return disk.WasHit(); });
    if (seed % 5 == 0) {
      // The store is replaced, but the log does not get to hear of it.
      disk.SetRules({"any hang " + follower.WalDir()});
      WaitUntilLogged(follower, "installed a snapshot");
    } else {
      disk.SetRules({CutRule(follower, {"Install", "any", "/store", 110}, random())});
      WorkUntilOff(cluster, follower, /*defragmenting=*/true);
    }
    cluster.CutPower({&follower}, random());
    cluster.Start();
  }
  load.WaitForProgress();
  load.StopAndVerify();
}

TEST(PowerLossTest, TheRevisionOutlivesDeletingAndCompactingEverything) {
  FaultyCluster cluster(1, ShortLog());
  Member& member = cluster[0];
  for (const uint64_t seed : test::Seeds(4)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    for (int i = 0; i < 30; ++i) ASSERT_OK(member.client().Set(std::to_string(i), "v"));
    const int64_t head =
        member.client().DeleteRange(R"(key: '\0' range_end: '\0')").value().header().revision();
    ASSERT_OK(member.client().Compact(head));
    cluster.disk(member).SetRules(
        {CutRule(member, {"Purge", "any", "/store", 50}, std::mt19937_64(seed)())});
    Client hasty(member.client_port().Address(), {.timeout = 200ms});
    // Or the purge has reached the disk whole.
    WaitFor("the purge", [&] { return Defragment(hasty).ok() || cluster.disk(member).IsOff(); });
    cluster.CutPower({&member}, seed);
    cluster.Start();
    EXPECT_EQ(member.client().Revision(), head);
    EXPECT_TRUE(absl::IsOutOfRange(
        member.client().Range("key: '0' revision: " + std::to_string(head - 1)).status()));
    EXPECT_EQ(member.client().Set("0", "v").value(), head + 1);
  }
}

TEST(PowerLossTest, APromotedLearnerStaysAVoter) {
  FaultyCluster cluster(2, ShortLog(), Cluster::kNotStarted);
  Member& founder = cluster[0];
  Member& learner = cluster[1];
  founder.AddFlags({"--initial-cluster=m0=" + founder.peer_port().Url()});
  learner.AddFlags({"--initial-cluster-state=existing"});
  founder.Start();
  pb::MemberAddRequest add;
  add.add_peerurls(learner.peer_port().Url());
  add.set_islearner(true);
  ASSERT_OK(founder.client().CallRaw("/etcdserverpb.Cluster/MemberAdd", add.SerializeAsString()));
  cluster.Start();
  pb::MemberPromoteRequest promote;
  promote.set_id(learner.client().Status().value().header().member_id());
  WaitFor("the promotion", [&] {
    return founder.client()
        .CallRaw("/etcdserverpb.Cluster/MemberPromote", promote.SerializeAsString())
        .ok();
  });
  const uint64_t promoted_by = founder.client().Status().value().raftindex();
  WaitFor("both logs to be cut", [&] {
    SetUntilAcknowledged(founder, "k", "v");
    return std::min(LogMark(founder), LogMark(learner)) > promoted_by;
  });

  cluster.CutPower(Everyone(cluster), 1);
  cluster.Start();
  for (Member& member : cluster.members()) {
    EXPECT_FALSE(member.client().Status().value().islearner());
    const auto list = member.client().MemberList().value();
    EXPECT_THAT(list.members(), testing::Each(testing::Property(&pb::Member::islearner, false)));
  }
  learner.process().KillAll();
  Client hasty(founder.client_port().Address(), {.timeout = 500ms});
  EXPECT_FALSE(hasty.Set("k", "v").ok()) << "the promoted member is not part of the quorum";
}

}  // namespace
}  // namespace bulkhead::e2e
