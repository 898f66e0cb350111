#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/store/store_directory.h"
#include "shared/api/errors.h"
#include "tests/e2e/harness/short_log.h"

namespace bulkhead::e2e {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kDiffers = "this member's data differs from the majority's";

// Changes a value through the store's own code, so that every checksum still holds.
void Falsify(const Member& member, const char* value = "wrong") {
  applier::OfflineHost host;
  applier::StoreDirectory directory(host, {}, member.DataDir() + "/member/store");
  const auto database = directory.Open().value();
  std::string record;
  ASSERT_TRUE(database->Get(applier::Table::kLatest, "k", nullptr, record));
  record.replace(record.find("right"), 5, value);
  applier::Batch batch(*database);
  batch.Put(applier::Table::kLatest, "k", record);
  ASSERT_OK(database->Write(batch));
  ASSERT_OK(database->Flush());
}

// A write whose effect depends on the value that a member holds.
void KeepValue(Member& member) {
  pb::PutRequest put;
  put.set_key("k");
  put.set_ignore_value(true);
  ASSERT_OK(member.client().CallRaw("/etcdserverpb.KV/Put", put.SerializeAsString()));
}

std::vector<std::string> Alarms(Member& member) {
  const pb::StatusResponse status = member.client().Status().value();
  return {status.errors().begin(), status.errors().end()};
}

class DivergenceTest : public testing::Test {
 protected:
  // Most tests look at a member that stays out of service.
  void Start(Words flags, bool mends = false) {
    if (!mends) flags.emplace_back("--mend-store=false");
    for (const std::string& flag : ShortLog()) flags.push_back(flag);
    cluster_.emplace(3, flags);
    ASSERT_OK(cluster_->Leader().client().Set("k", "right"));
    cluster_->ExpectSameData();
  }

  // Returns its id.
  static uint64_t StopAndFalsify(Member& member, const char* value = "wrong") {
    const uint64_t id = member.client().Status().value().header().member_id();
    member.Stop();
    Falsify(member, value);
    return id;
  }

  static void ExpectOutOfService(Member& member) {
    WaitFor("it to say so",
            [&] { return testing::Value(Alarms(member), Contains(HasSubstr(kDiffers))); });
    EXPECT_THAT(member.client().Range("key: 'k'").status().ToString(), HasSubstr(kDiffers));
    EXPECT_THAT(HttpGet(member.client_port(), "/health"), HasSubstr(" 503 "));
    EXPECT_THAT(HttpGet(member.client_port(), "/readyz"), HasSubstr(" 503 "));
    EXPECT_THAT(HttpGet(member.client_port(), "/metrics"), HasSubstr("bulkhead_store_diverged 1"));
  }

  void ExpectNamed(uint64_t id) {
    for (Member& member : cluster_->members()) {
      const std::string alarm = "memberID:" + std::to_string(id) + " alarm:CORRUPT";
      WaitFor("the alarm", [&] { return testing::Value(Alarms(member), Contains(alarm)); });
      if (member.client().Status().value().header().member_id() == id) {
        ExpectOutOfService(member);
        continue;
      }
      EXPECT_THAT(Alarms(member), ElementsAre(alarm));
      EXPECT_EQ(member.client().Set("k", "later").status(), errors::kCorrupt.status());
      EXPECT_THAT(HttpGet(member.client_port(), "/health"), HasSubstr("ALARM CORRUPT"));
    }
  }

  void MoveLeaderTo(uint64_t id) {
    pb::MoveLeaderRequest move;
    move.set_targetid(id);
    WaitFor("it to lead", [&] {
      return cluster_->Leader()
          .client()
          .CallRaw("/etcdserverpb.Maintenance/MoveLeader", move.SerializeAsString())
          .ok();
    });
  }

  std::optional<Cluster> cluster_;
};

TEST_F(DivergenceTest, ALeaderThatAppliesAnEntryDifferentlyLeavesWhileTheOthersGoOn) {
  Start({});
  Member& member = cluster_->Follower();
  const uint64_t id = StopAndFalsify(member);
  cluster_->Start();
  MoveLeaderTo(id);
  KeepValue(member);
  ExpectOutOfService(member);
  WaitFor("another leader", [&] { return &cluster_->Leader() != &member; });
  Member& leader = cluster_->Leader();
  ASSERT_OK(leader.client().Set("other", "v"));
  EXPECT_THAT(Alarms(leader), IsEmpty());

  member.Kill();
  cluster_->Start();
  EXPECT_THAT(member.client().Range("key: 'k'").status().ToString(), HasSubstr(kDiffers));

  member.Stop();
  std::filesystem::remove_all(member.DataDir() + "/member/store");
  cluster_->Start();
  EXPECT_EQ(member.client().Get("k"), "right");
  cluster_->ExpectSameData();
}

constexpr const char* kRebuilt = "rebuilt the store, which matches the majority's";

TEST_F(DivergenceTest, AMemberThatDiffersRebuildsItsStoreButOnlyOnce) {
  Start({}, /*mends=*/true);
  Member& member = cluster_->Follower();
  StopAndFalsify(member);
  cluster_->Start();
  // Only the wrong store makes a revision of this, which its front end must then forget.
  pb::TxnRequest txn;
  pb::Compare& compare = *txn.add_compare();
  compare.set_key("k");
  compare.set_target(pb::Compare::VALUE);
  compare.set_value("wrong");
  txn.add_success()->mutable_request_put()->set_key("made-up");
  ASSERT_OK(member.client().CallRaw("/etcdserverpb.KV/Txn", txn.SerializeAsString()));
  WaitFor("the rebuild", [&] { return !member.Logged(kRebuilt, "msg").empty(); });
  EXPECT_EQ(member.client().Get("k"), "right");
  EXPECT_EQ(member.client().Revision(), cluster_->Leader().client().Revision());
  EXPECT_TRUE(std::filesystem::exists(member.DataDir() + "/member/store/set-aside/CURRENT"));
  cluster_->ExpectSameData();

  StopAndFalsify(member);
  cluster_->Start();
  KeepValue(member);
  ExpectOutOfService(member);
  WaitFor("it to give up", [&] {
    return testing::Value(member.Log(), HasSubstr("rebuilt once already this week"));
  });
}

TEST_F(DivergenceTest, AMemberThatAnAlarmNamesRebuildsItsStoreAndClearsTheAlarm) {
  Start({"--compact-hash-check-time=50ms"}, /*mends=*/true);
  Member& member = cluster_->Follower();
  StopAndFalsify(member);
  cluster_->Start();
  Client& client = cluster_->Leader().client();
  ASSERT_OK(client.Compact(client.Revision()));
  WaitFor("the rebuild", [&] { return !member.Logged(kRebuilt, "msg").empty(); });
  EXPECT_THAT(Alarms(member), IsEmpty());
  EXPECT_EQ(member.client().Get("k"), "right");
  ASSERT_OK(member.client().Set("k", "later"));
}

TEST_F(DivergenceTest, WithoutAMajorityTheClusterIsCorrupt) {
  Start({});
  StopAndFalsify((*cluster_)[0], "wrong");
  StopAndFalsify((*cluster_)[1], "worse");
  cluster_->Start();
  KeepValue(cluster_->Leader());
  for (Member& member : cluster_->members()) {
    WaitFor("the alarm", [&] { return !Alarms(member).empty(); });
    EXPECT_THAT(Alarms(member), ElementsAre("alarm:CORRUPT"));
    EXPECT_EQ(member.client().Set("k", "later").status(), errors::kCorrupt.status());
  }
}

TEST_F(DivergenceTest, TheCompactionCheckNamesTheMemberWhichIsThenRebuiltFromItsPeers) {
  Start({"--compact-hash-check-time=50ms"});
  Member& member = cluster_->Follower();
  const uint64_t id = StopAndFalsify(member);
  cluster_->Start();
  Client& client = cluster_->Leader().client();
  ASSERT_OK(client.Compact(client.Revision()));
  ExpectNamed(id);

  member.Stop();
  std::filesystem::remove_all(member.DataDir() + "/member/store");
  cluster_->Start();
  EXPECT_EQ(member.client().Get("k"), "right");
  pb::AlarmRequest disarm;
  disarm.set_action(pb::AlarmRequest::DEACTIVATE);
  disarm.set_memberid(id);
  disarm.set_alarm(pb::CORRUPT);
  ASSERT_OK(member.client().CallRaw("/etcdserverpb.Maintenance/Alarm", disarm.SerializeAsString()));
  const int64_t revision = member.client().Set("k", "later").value();
  ASSERT_OK(member.client().Compact(revision));
  WaitFor("a check of the new compaction", [&] {
    return testing::Value(cluster_->Leader().Logged("hash check passed", "revision"),
                          Contains(std::to_string(revision)));
  });
  EXPECT_THAT(Alarms(member), IsEmpty());
  cluster_->ExpectSameData();
}

TEST_F(DivergenceTest, ThePeriodicCheckNamesEvenTheLeader) {
  Start({});
  Member& member = cluster_->Follower();
  const uint64_t id = StopAndFalsify(member);
  member.AddFlags({"--corrupt-check-time=50ms"});
  cluster_->Start();
  MoveLeaderTo(id);
  ExpectNamed(id);
}

TEST_F(DivergenceTest, TheInitialCheckStopsOnlyTheMemberThatDiffers) {
  // A long election timeout is also how long the check waits for a busy peer.
  Start({"--feature-gates=InitialCorruptCheck=true", "--election-timeout=4000"});
  Member& member = cluster_->Follower();
  member.Stop();
  cluster_->Start();
  EXPECT_THAT(member.Logged("hash check passed", "members-compared"), ElementsAre("3"));

  StopAndFalsify(member);
  member.Start();
  EXPECT_EQ(member.process().Wait(), "exit 1");
  EXPECT_THAT(member.Log(), HasSubstr("found data inconsistency with peers"));
  EXPECT_THAT(member.Logged("ready to serve client requests", "msg"), IsEmpty());

  member.AddFlags({"--feature-gates=InitialCorruptCheck=false"});
  cluster_->Start();
  Member& sound = &member == &(*cluster_)[0] ? (*cluster_)[1] : (*cluster_)[0];
  sound.Stop();
  cluster_->Start();
  EXPECT_EQ(sound.client().Get("k"), "right");
}

}  // namespace
}  // namespace bulkhead::e2e
