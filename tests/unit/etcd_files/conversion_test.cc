#include "daemons/applier/etcd/conversion.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "proto/bulkhead/peer.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/text.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"
#include "tests/support/etcd_files/builders.h"
#include "tests/support/support.h"

namespace bulkhead::applier {
namespace {

using etcdfilepb::ConfChange;
using etcdserverpb::InternalRaftRequest;
using offlinepb::LogRecord;
using test::EtcdDatabase;
using test::MemberJson;
using testing::HasSubstr;

// The members 1 and 2 found a cluster with the entries 1 and 2.
class ConversionTest : public testing::Test {
 protected:
  ConversionTest() {
    wal_.Snapshot(0, 0)
        .Change(1, 1, ConfChange::ADD, 1, MemberJson(1))
        .Change(2, 1, ConfChange::ADD, 2, MemberJson(2))
        .HardState(1, 0, 2);
  }

  void Write(const std::string& name, std::string_view bytes) {
    test::Overwrite(dir_.path() + "/" + name, bytes);
  }

  // The new log in brief, with "index@term" for an entry and the members after a change, or the
  // error.
  std::string Convert(const test::BoltBuckets& database, uint64_t catchup_entries = 0) {
    Write("db", test::BoltFile(database));
    wal_.WriteTo(dir_.path());
    std::string text;
    const auto log = [&](const LogRecord& record) {
      text += Describe(record);
      return absl::OkStatus();
    };
    const auto source = ConvertMember({dir_.path(),
                                       dir_.path(),
                                       {"http://flag:1"},
                                       {2, 1},
                                       catchup_entries,
                                       drop_v2_keys_,
                                       peers_minor_,
                                       has_finished_peers_},
                                      log, [](uint64_t, uint64_t) {});
    if (!source.ok()) return source.status().ToString();
    warnings_ = source->warnings;
    return absl::StrCat(text, " store ", source->summary.index, "@", source->summary.term,
                        Describe(source->summary.members.ToMembership()));
  }

  static std::string Describe(const logpb::Membership& membership) {
    std::string text;
    for (const logpb::Member& member : membership.members()) {
      absl::StrAppend(&text, member.is_learner() ? "~" : "+", member.id());
    }
    for (const uint64_t id : membership.removed_ids()) absl::StrAppend(&text, "-", id);
    return text;
  }

  std::string Describe(const LogRecord& record) {
    logpb::MembershipChange change;
    if (record.has_identity()) {
      EXPECT_TRUE(identity_.ParseFromString(record.identity()));
      return "";
    }
    if (record.has_hard_state()) {
      const LogRecord::HardState& state = record.hard_state();
      return absl::StrCat("term ", state.term(), " vote ", state.vote(), " commit ",
                          state.commit());
    }
    const LogRecord::Entry& entry = record.has_mark() ? record.mark() : record.entry();
    payloads_[entry.index()] = entry.payload();
    if (record.has_mark()) CHECK(change.mutable_result()->ParseFromString(entry.payload()));
    if (entry.is_membership()) CHECK(change.ParseFromString(entry.payload()));
    return absl::StrCat(record.has_mark() ? "mark " : "", entry.index(), "@", entry.term(),
                        Describe(change.result()), " ");
  }

  test::TempDir dir_;
  test::EtcdWalBuilder wal_;
  peerpb::Identity identity_;
  std::map<uint64_t, std::string> payloads_;
  std::vector<std::string> warnings_;
  bool drop_v2_keys_ = false;
  uint32_t peers_minor_ = 0;
  bool has_finished_peers_ = false;
};

TEST_F(ConversionTest, KeepsTheTailAndTheHardState) {
  wal_.Entries(3, 5, 2).HardState(2, 2, 4).BeginFile().Entry(6, 2);
  EXPECT_EQ(Convert(EtcdDatabase(4, 2)),
            "mark 4@2+1+2 5@2 6@2 term 2 vote 2 commit 4 store 4@2+1+2");
  EXPECT_EQ(identity_.member_id(), 1U);
  EXPECT_EQ(identity_.cluster_id(), 9U);
  EXPECT_EQ(Convert(EtcdDatabase(5, 2), /*catchup_entries=*/100),
            "mark 2@1+1+2 3@2 4@2 5@2 6@2 term 2 vote 2 commit 5 store 5@2+1+2");
}

TEST_F(ConversionTest, LeavesOutEntriesThatWereReplaced) {
  wal_.Entries(3, 7, 2).HardState(2, 2, 3).Entries(5, 6, 3).BeginFile().Entry(6, 4);
  // The hard state of term 4 was lost, and with it any vote.
  EXPECT_EQ(Convert(EtcdDatabase(3, 2)),
            "mark 3@2+1+2 4@2 5@3 6@4 term 4 vote 0 commit 3 store 3@2+1+2");
}

TEST_F(ConversionTest, FollowsADatabaseThatIsAheadOfTheLog) {
  wal_.Entries(3, 5, 2).HardState(2, 1, 2);
  EXPECT_EQ(Convert(EtcdDatabase(9, 2)), "mark 9@2+1+2 term 2 vote 1 commit 9 store 9@2+1+2");
  EXPECT_THAT(warnings_, testing::ElementsAre(HasSubstr("database is at index 9")));
  EXPECT_EQ(Convert(EtcdDatabase(4, 3)), "mark 4@3+1+2 term 3 vote 0 commit 4 store 4@3+1+2");
  EXPECT_THAT(Convert(EtcdDatabase(9, 0, "")), HasSubstr("no term or no members at index 9"));
  wal_.HardState(2, 1, 4);
  EXPECT_EQ(Convert(EtcdDatabase(4, 7)), "mark 4@2+1+2 5@2 term 2 vote 1 commit 4 store 4@2+1+2");
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(ConversionTest, TakesASnapshotFromTheLeaderAtEachStageOfItsArrival) {
  wal_.Entries(3, 6, 2).HardState(2, 0, 2).Snapshot(5, 3);
  Write("0000000000000005.snap.db", test::BoltFile(EtcdDatabase(5, 3)));
  EXPECT_EQ(Convert(EtcdDatabase(2, 1)),
            "mark 2@1+1+2 3@2 4@2 5@2 6@2 term 2 vote 0 commit 2 store 2@1+1+2");
  wal_.HardState(3, 0, 5);
  EXPECT_EQ(Convert(EtcdDatabase(2, 1)), "mark 5@3+1+2 term 3 vote 0 commit 5 store 5@3+1+2");
  wal_.Entry(6, 3);
  EXPECT_EQ(Convert(EtcdDatabase(5, 3), 100),
            "mark 5@3+1+2 6@3 term 3 vote 0 commit 5 store 5@3+1+2");
  wal_.Snapshot(20, 4).Entry(21, 4);
  EXPECT_EQ(Convert(EtcdDatabase(20, 4)),
            "mark 20@4+1+2 21@4 term 4 vote 0 commit 20 store 20@4+1+2");
  EXPECT_THAT(Convert(EtcdDatabase(6, 3)), HasSubstr("ends at index 6, but the log"));
}

TEST_F(ConversionTest, GivesTheSameEntriesWhereverTheDatabaseEnds) {
  wal_.Change(3, 2, ConfChange::ADD_LEARNER, 3, MemberJson(3, true))
      .Change(4, 2, ConfChange::ADD_LEARNER, 4, MemberJson(4, true))
      .Change(5, 2, ConfChange::ADD, 3, R"({"id": 3, "peerURLs": null, "isPromote": true})")
      .Change(6, 2, ConfChange::REMOVE, 1, "")
      .Change(7, 2, ConfChange::ADD, 1, MemberJson(1))
      .Change(8, 2, ConfChange::UPDATE, 2, R"({"id": 2, "peerURLs": ["http://m3:1"]})")
      .Change(9, 2, ConfChange::UPDATE, 2, R"({"id": 2, "peerURLs": ["http://new:1"]})")
      .HardState(2, 0, 8);
  EXPECT_EQ(Convert(EtcdDatabase(0, 0)),
            "1@1+1 2@1+1+2 3@2+1+2~3 4@2 5@2+1+2+3 6@2+2+3-1 7@2 8@2 9@2+2+3-1 "
            "term 2 vote 0 commit 8 store 0@0");
  EXPECT_EQ(identity_.first_membership().members(0).peer_urls(0), "http://flag:1");
  EXPECT_THAT(payloads_[9], HasSubstr("http://new:1"));
  const auto from_the_start = payloads_;

  test::BoltBuckets later = EtcdDatabase(4, 2);
  later["members"]["3"] =
      R"({"id": 3, "peerURLs": ["http://m3:1"], "isLearner": true, "name": "c"})";
  // Before 3.6 the database's list is not to be believed.
  for (const auto& database : {later, EtcdDatabase(4, 0, "")}) {
    EXPECT_THAT(Convert(database), testing::EndsWith("store 4@2+1+2~3"));
    for (uint64_t index = 5; index <= 9; ++index)
      EXPECT_EQ(payloads_[index], from_the_start.at(index));
  }
}

TEST_F(ConversionTest, TakesAnOldReleasesMembersFromItsV2Store) {
  wal_.Entries(3, 4, 2)
      .Snapshot(3, 2)
      .Change(5, 2, ConfChange::ADD, 2, MemberJson(2))
      .HardState(2, 0, 5);
  const std::string snap = test::SnapFile(R"({"Root": {"Children": {
      "0": {"Children": {
          "members": {"Children": {"a": {"Children": {"raftAttributes": {"Value": "{}"}}}}},
          "removed_members": {"Children": {"1": {}}}}},
      "1": {"Children": {"key": {}}}}}})");
  Write("0000000000000002-0000000000000003.snap", snap);
  EXPECT_THAT(Convert(EtcdDatabase(4, 0, "")), HasSubstr("--v2-deprecation=write-only-drop-data"));
  drop_v2_keys_ = true;
  EXPECT_EQ(Convert(EtcdDatabase(4, 0, "")),
            "mark 4@2+10-1 5@2+2+10-1 term 2 vote 0 commit 5 store 4@2+10-1");
  EXPECT_TRUE(identity_.removed());
  EXPECT_THAT(warnings_, testing::ElementsAre(HasSubstr("v2 API")));
  Write("0000000000000002-0000000000000003.snap", snap.substr(0, snap.size() - 1) + "!");
  EXPECT_THAT(Convert(EtcdDatabase(4, 0, "")), HasSubstr(".snap is damaged"));
}

TEST_F(ConversionTest, TranslatesRequests) {
  InternalRaftRequest put;
  put.mutable_header()->set_username("user");
  put.mutable_put()->set_key("k");
  InternalRaftRequest grant;
  grant.mutable_lease_grant()->set_ttl(1);
  InternalRaftRequest version;
  version.mutable_cluster_version_set()->set_ver("3.7.0");
  etcdfilepb::V2Request v2;
  v2.set_method("PUT");
  v2.set_path("/0/members/2/attributes");
  v2.set_value(R"({"name": "b"})");
  wal_.Entry(3, 2, put.SerializeAsString())
      .Entry(4, 2, grant.SerializeAsString())
      .Entry(5, 2, version.SerializeAsString())
      .Entry(6, 2, v2.SerializeAsString());
  v2.set_path("/0/version");
  wal_.Entry(7, 2, v2.SerializeAsString());
  Convert(EtcdDatabase(2, 1));
  const auto request = [&](uint64_t index) {
    InternalRaftRequest parsed;
    EXPECT_TRUE(parsed.ParseFromString(payloads_.at(index)));
    return OneLine(parsed);
  };
  EXPECT_EQ(payloads_.at(3), put.SerializeAsString());
  EXPECT_EQ(request(4), "header { } adopted_lease_grant { TTL: 2 }");
  EXPECT_EQ(request(5), "");
  EXPECT_EQ(request(6),
            R"(cluster_member_attr_set { member_ID: 2 member_attributes { name: "b" } })");
  EXPECT_EQ(request(7), "");

  std::string future;
  wire::AppendBytes(future, 77, "");
  wal_.Entry(8, 2, future);
  EXPECT_THAT(Convert(EtcdDatabase(2, 1)), HasSubstr("entry 8 of etcd's log is of a kind"));
}

TEST_F(ConversionTest, NamesTheVersionOfEachEntryAndKeepsNoneThatItCannotBeSureOf) {
  InternalRaftRequest plain;
  plain.mutable_header()->set_username("user");
  plain.mutable_txn()->add_success()->mutable_request_put()->set_key("k");
  InternalRaftRequest unsure = plain;
  unsure.mutable_txn()->mutable_success(0)->mutable_request_put()->set_prev_kv(true);
  InternalRaftRequest upgrade;
  upgrade.mutable_cluster_version_set()->set_ver("3.7.0");
  uint64_t index = 2;
  for (const InternalRaftRequest* request : {&plain, &unsure, &plain, &upgrade, &unsure}) {
    wal_.Entry(++index, 2, request->SerializeAsString());
  }
  wal_.HardState(2, 0, 7);
  const auto convert = [&](uint64_t applied, const std::string& version) {
    test::BoltBuckets database = EtcdDatabase(applied, 2, version);
    database["cluster"]["clusterVersion"] = version;
    return Convert(database, /*catchup_entries=*/100);
  };
  const auto minor = [&](uint64_t of) {
    InternalRaftRequest parsed;
    EXPECT_TRUE(parsed.ParseFromString(payloads_.at(of)));
    return parsed.header().etcd_minor();
  };
  EXPECT_THAT(convert(5, "3.6.0"), testing::StartsWith("mark 4@"));  // In etcd mode too.
  has_finished_peers_ = true;
  EXPECT_THAT(convert(3, "3.6.0"), testing::StartsWith("mark 2@"));
  EXPECT_EQ(minor(4), 6);
  EXPECT_EQ(minor(7), 7);
  EXPECT_THAT(convert(5, "3.6.0"), testing::StartsWith("mark 4@"));
  EXPECT_THAT(convert(7, "3.7.0"), testing::StartsWith("mark 6@"));
  EXPECT_EQ(minor(7), 7);
}

TEST_F(ConversionTest, TakesEtcdModeFromTheDatabaseThenTheLogThenThePeers) {
  const auto mode_of = [&](const std::string& version) {
    test::BoltBuckets database = EtcdDatabase(2, 1, "");
    if (!version.empty()) database["cluster"]["clusterVersion"] = version;
    EXPECT_THAT(Convert(database), HasSubstr("store 2@1"));
    return identity_.first_membership().etcd_mode().minor();
  };
  EXPECT_EQ(mode_of(""), 0);
  EXPECT_EQ(mode_of("3.4.0"), 0);
  EXPECT_EQ(mode_of("3.5.0"), 5);
  peers_minor_ = 7;
  EXPECT_EQ(mode_of(""), 7);
  InternalRaftRequest first;
  first.mutable_cluster_version_set()->set_ver("3.6.0");
  wal_.Entry(3, 2, first.SerializeAsString()).HardState(2, 0, 3);
  EXPECT_EQ(mode_of(""), 6);
  has_finished_peers_ = true;
  EXPECT_EQ(mode_of("3.6.0"), 0);
}

TEST_F(ConversionTest, RefusesV2KeysThatAreOnlyInTheLog) {
  etcdfilepb::V2Request v2;
  v2.set_method("PUT");
  v2.set_path("/1/service/leader");
  wal_.Entry(3, 2, v2.SerializeAsString()).HardState(2, 0, 3);
  EXPECT_THAT(Convert(EtcdDatabase(3, 0, "")), HasSubstr("keys of the v2 API"));
  drop_v2_keys_ = true;
  EXPECT_THAT(Convert(EtcdDatabase(3, 0, "")), testing::EndsWith("store 3@2+1+2"));
  EXPECT_THAT(warnings_, testing::ElementsAre(HasSubstr("v2 API")));
}

TEST_F(ConversionTest, DropsOnlyATornEnd) {
  wal_.Entry(3, 2).BeginFile().Entry(4, 2, std::string(2000, 'x'));
  std::string& first = wal_.files().begin()->second;
  std::string& last = wal_.files().rbegin()->second;
  const std::string whole = last;
  const std::string without_it = "mark 2@1+1+2 3@2 term 2 vote 0 commit 2 store 2@1+1+2";
  last.resize(1000);
  EXPECT_EQ(Convert(EtcdDatabase(2, 1)), without_it);
  last = std::string(whole).replace(512, 512, 512, '\0');
  EXPECT_EQ(Convert(EtcdDatabase(2, 1)), without_it);
  last = std::string(whole).replace(512, 1, "y");
  EXPECT_THAT(Convert(EtcdDatabase(2, 1)),
              HasSubstr("is damaged: the record at offset 40 has a wrong"));
  last = whole;
  first.resize(first.size() - 3);
  EXPECT_THAT(Convert(EtcdDatabase(2, 1)), HasSubstr("is cut short"));
  wal_.files().erase(wal_.files().begin());
  EXPECT_THAT(Convert(EtcdDatabase(2, 1)), HasSubstr("lacks the entries from 1 to 3"));
}

}  // namespace
}  // namespace bulkhead::applier
