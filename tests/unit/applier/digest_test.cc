// The running digest, with the test playing the other members.

#include <gmock/gmock.h>

#include <set>

#include "daemons/applier/divergence/digest_check.h"
#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/store/store_directory.h"
#include "shared/api/auth_errors.h"
#include "shared/api/text.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kThirdId = 99;

class DigestMember : public Member {
 public:
  DigestMember() {
    Start();
    Submit(FromText<logpb::MembershipChange>(
        "result { members { id: 22 } members { id: 33 } members { id: 99 } }"));
  }

  void Apply(const std::vector<std::string>& entries) {
    for (const std::string& text : entries) Submit(FromText<pb::InternalRaftRequest>(text));
    Settle();
    answers.clear();  // A replay gives them again.
  }

  void Tell(uint64_t from, const notepb::Note& note) {
    Deliver(kRaft, ipc::Note{from}, note.SerializeAsString());
    Turn();
  }

  std::vector<notepb::Note> TakeNotes() {
    std::vector<notepb::Note> notes;
    for (const auto& each : Take<ipc::Note>(raft)) {
      CHECK(notes.emplace_back().ParseFromString(each.payload));
    }
    return notes;
  }

  // As the leader would.
  std::vector<notepb::Digest> Question(uint64_t index, const notepb::Digest* majority = nullptr) {
    notepb::Note note;
    note.mutable_digest_question()->set_index(index);
    if (majority != nullptr) *note.mutable_digest_question()->mutable_majority() = *majority;
    Tell(kOtherId, note);
    return TakeAnswers();
  }

  std::vector<notepb::Digest> TakeAnswers() {
    std::vector<notepb::Digest> digests;
    for (const notepb::Note& note : TakeNotes()) {
      if (note.has_digest_answer()) digests.push_back(note.digest_answer().digest());
    }
    return digests;
  }

  notepb::Digest Current() { return Question(log.size()).at(0); }
  void Announce(const notepb::Digest& majority) { Question(log.size(), &majority); }

  void Answer(uint64_t from, const notepb::Digest& digest) {
    notepb::Note note;
    *note.mutable_digest_answer()->mutable_digest() = digest;
    Tell(from, note);
  }

  // What Raft was last told.
  bool Diverged() {
    for (const auto& each : Take<ipc::Diverged>(raft)) diverged_ = each.header.diverged != 0;
    return diverged_;
  }

  // Stops, changes the progress row as another release or a fault might, and starts.
  void EditProgress(const std::function<void(std::string&)>& edit) {
    Stop();
    {
      OfflineHost offline;
      const auto database = StoreDirectory(offline, {}, directory.path()).Open().value();
      std::string row;
      CHECK(database->Get(Table::kMeta, MetaKey(MetaTag::kProgress), nullptr, row));
      edit(row);
      Batch batch(*database);
      batch.Put(Table::kMeta, MetaKey(MetaTag::kProgress), row);
      CHECK(database->Write(batch).ok() && database->Flush().ok());
    }
    Start();
  }

  void BecomeReleasedStore() {
    EditProgress([](std::string& row) {
      std::string_view rest = row;
      uint64_t field = 0;
      for (int count = 0; count < 11; ++count) CHECK(wire::TakeVarint(rest, field));
      row.resize(row.size() - rest.size());
    });
  }

 private:
  bool diverged_ = false;
};

const std::vector<std::string> kHistory = {
    "put { key: 'a' value: '1' }",
    "put { key: 'b' value: '1' }",
    "lease_grant { ID: 1 TTL: 60 }",
    "lease_grant { ID: 2 TTL: 60 }",
    "auth_user_add { name: 'root' hashedPassword: 'aA==' }",
    "auth_user_grant_role { user: 'root' role: 'root' }",
    "auth_role_add { name: 'r' }",
    "auth_role_add { name: 's' }",
};

// Each of these leaves a different state.
const std::vector<std::string> kChanges = {
    "barrier {}",
    "put { key: 'a' value: '2' }",
    "put { key: 'a' value: '3' }",
    "put { key: 'a' value: '3' lease: 1 }",
    "put { key: 'c' value: '3' }",
    "delete_range { key: 'a' }",
    "delete_range { key: 'b' }",
    "compaction { revision: 2 }",
    "lease_grant { ID: 3 TTL: 60 }",
    "lease_grant { ID: 4 TTL: 60 }",
    "lease_revoke { ID: 1 }",
    "lease_revoke { ID: 2 }",
    "alarm { action: ACTIVATE alarm: NOSPACE }",
    "auth_enable {}",
    "auth_user_add { name: 'ann' }",
    "auth_user_add { name: 'bob' }",
    "auth_user_grant_role { user: 'root' role: 'r' }",
    "auth_user_grant_role { user: 'root' role: 's' }",
    "auth_role_grant_permission { name: 'r' perm { permType: READ key: 'a' } }",
    "auth_role_grant_permission { name: 'r' perm { permType: WRITE key: 'a' } }",
};

const std::string kStart = "barrier { digest_scheme: 1 }";

TEST(Digest, DiffersForEveryDifferentEffectAndForARefusal) {
  std::vector<std::string> entries = kChanges;
  entries.emplace_back("lease_revoke { ID: 7 }");
  std::set<uint64_t> values;
  for (const std::string& entry : entries) {
    DigestMember member;
    member.Apply(kHistory);
    member.Apply({entry, "put { key: 'a' }", "put { key: 'b' }"});
    EXPECT_TRUE(values.insert(member.Current().value()).second) << entry;
  }
}

TEST(Digest, ItsStartCoversWhatHappenedBefore) {
  std::set<std::pair<uint64_t, uint64_t>> digests;
  for (const std::string& entry : kChanges) {
    DigestMember member;
    member.Apply(kHistory);
    member.Apply({entry, kStart});
    const notepb::Digest digest = member.Current();
    EXPECT_EQ(digest.start_index(), member.log.size());
    EXPECT_NE(digest.start_hash(), 0);
    EXPECT_TRUE(digests.emplace(digest.value(), digest.start_hash()).second) << entry;
  }
}

TEST(Digest, IsTheSameAcrossRestartsSaltsAndUpgrades) {
  DigestMember steady;
  DigestMember troubled;
  steady.Apply(kHistory);
  troubled.Apply(kHistory);
  steady.Apply({"auth_user_change_password { name: 'root' hashedPassword: 'aA==' }"});
  troubled.Apply({"auth_user_change_password { name: 'root' hashedPassword: 'aQ==' }"});
  troubled.BecomeReleasedStore();
  EXPECT_EQ(troubled.Current().start_index(), 0);
  steady.Apply({kStart});
  troubled.Apply({kStart});
  bool crash = false;
  for (const std::string& entry : kChanges) {
    steady.Apply({entry});
    troubled.Apply({entry});
    (crash = !crash) ? troubled.Crash() : troubled.Stop();
    troubled.Start();
    troubled.Settle();
    EXPECT_EQ(OneLine(troubled.Current()), OneLine(steady.Current())) << entry;
  }
}

TEST(Digest, AFollowerAnswersForTheEntryThatWasAskedAbout) {
  DigestMember member;
  member.Apply(kHistory);
  const notepb::Digest earlier = member.Current();
  EXPECT_THAT(member.Question(member.log.size() + 1), IsEmpty());
  member.Apply({"put { key: 'x' }", "put { key: 'y' }"});
  const notepb::Digest awaited = member.TakeAnswers().at(0);
  EXPECT_EQ(awaited.index(), earlier.index() + 1);
  EXPECT_EQ(member.Question(earlier.index()).at(0).value(), earlier.value());
  EXPECT_EQ(member.Question(awaited.index()).at(0).value(), awaited.value());

  // The verdict may come after any number of entries.
  for (size_t i = 0; i <= DigestKeeper::kValuesKept; ++i) member.Append("");
  notepb::Digest other = awaited;
  other.set_value(awaited.value() + 1);
  member.Announce(other);
  EXPECT_TRUE(member.Diverged());
}

TEST(Digest, AMemberOutsideTheMajorityStaysOutAndKeepsItsStoreToItself) {
  DigestMember member;
  member.Apply(kHistory);
  const notepb::Digest before = member.Current();
  member.Announce(before);
  EXPECT_FALSE(member.Diverged());

  notepb::Note mismatch;
  mismatch.mutable_hash_mismatch();
  member.Tell(Member::kOtherId, mismatch);
  EXPECT_TRUE(member.Diverged());
  member.Crash();
  member.Start();
  EXPECT_TRUE(member.Diverged());
  EXPECT_EQ(Take<ipc::StoreStatus>(member.api).at(0).header.diverged, 1);

  // Not even a fresh start makes it agree with a member whose present state is the same.
  DigestMember sound;
  sound.Apply(kHistory);
  for (const std::string& entry : {std::string("barrier {}"), kStart}) {
    sound.Apply({entry});
    member.Apply({entry});
    member.Announce(sound.Current());
    EXPECT_TRUE(member.Diverged());
  }

  member.Deliver(Member::kRaft, ipc::SnapshotOpen{1});
  member.Deliver(Member::kRaft, ipc::SnapshotPull{1});
  member.Settle();
  EXPECT_EQ(Take<ipc::SnapshotChunk>(member.raft).at(0).header.failed, 1);

  // Or the next compaction would raise CORRUPT, and stop the others too.
  notepb::Note question;
  question.mutable_hash_question()->set_revision(2);
  member.Tell(Member::kOtherId, question);
  EXPECT_EQ(member.TakeNotes().at(0).hash_answer().result(), notepb::HashAnswer::CANNOT_COMPARE);

  // As leader, it is no majority even with a member that has the same data.
  member.Lead();
  member.Answer(Member::kOtherId, member.Current());
  member.Advance(DigestCheck::kRoundTime);
  EXPECT_TRUE(member.Diverged());

  member.Submit(FromText<logpb::MembershipChange>("result { members { id: 22 } }"));
  member.Advance(2 * DigestCheck::kRoundTime);
  EXPECT_FALSE(member.Diverged());
  EXPECT_EQ(Take<ipc::StoreStatus>(member.api).back().header.diverged, 0);
}

class DigestLeaderTest : public testing::Test {
 protected:
  DigestLeaderTest() {
    leader_.Apply(kHistory);
    leader_.Lead();
    right_ = leader_.Current();
    wrong_ = right_;
    wrong_.set_value(right_.value() + 1);
  }

  // Returns what the leader then proposes.
  std::vector<std::string> Round(const std::map<uint64_t, notepb::Digest>& answers) {
    for (const auto& [member, digest] : answers) leader_.Answer(member, digest);
    leader_.Advance(DigestCheck::kRoundTime, /*commit=*/false);
    std::vector<std::string> proposals;
    for (const auto& each : leader_.TakeProposals()) proposals.push_back(OneLine(each));
    return proposals;
  }

  DigestMember leader_;
  notepb::Digest right_;
  notepb::Digest wrong_;
};

TEST_F(DigestLeaderTest, AnnouncesTheMajorityAndRaisesNoAlarm) {
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(Round({{Member::kOtherId, right_}, {kThirdId, wrong_}}), IsEmpty());
  }
  EXPECT_FALSE(leader_.Diverged());
  std::set<uint64_t> announced;
  for (const notepb::Note& note : leader_.TakeNotes()) {
    if (note.has_digest_question()) announced.insert(note.digest_question().majority().value());
  }
  EXPECT_THAT(announced, ElementsAre(right_.value()));
}

TEST_F(DigestLeaderTest, JudgesItself) {
  EXPECT_THAT(Round({{Member::kOtherId, wrong_}, {kThirdId, wrong_}}), IsEmpty());
  EXPECT_TRUE(leader_.Diverged());
}

TEST_F(DigestLeaderTest, RaisesCorruptWithoutAMajority) {
  EXPECT_THAT(Round({{kThirdId, wrong_}}), IsEmpty());
  EXPECT_THAT(Round({{kThirdId, wrong_}}),
              ElementsAre("alarm { action: ACTIVATE alarm: CORRUPT }"));
  EXPECT_FALSE(leader_.Diverged());
}

TEST_F(DigestLeaderTest, AMemberThatIsAlreadyOutCausesNoAlarmWhileAnotherIsDown) {
  wrong_.set_diverged(true);
  for (int round = 0; round < 3; ++round) EXPECT_THAT(Round({{kThirdId, wrong_}}), IsEmpty());
}

TEST_F(DigestLeaderTest, StartsAfreshForAMemberThatHasNoDigest) {
  notepb::Digest none;
  none.set_index(right_.index());
  EXPECT_THAT(Round({{kThirdId, none}}), ElementsAre(kStart));
}

TEST_F(DigestLeaderTest, RaisesNoAlarmWhileAVoterThatCouldBreakTheTieGetsADigest) {
  notepb::Digest none;
  none.set_index(right_.index());
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(Round({{Member::kOtherId, none}, {kThirdId, wrong_}}), ElementsAre(kStart));
  }
  leader_.Apply({kStart});
  EXPECT_THAT(Round({{kThirdId, wrong_}}), IsEmpty());
}

TEST(Digest, AStartHashThatARestartCutShortIsAskedForAgain) {
  DigestMember member;
  member.Apply(kHistory);
  member.Submit(FromText<pb::InternalRaftRequest>(kStart));
  EXPECT_EQ(member.Current().start_index(), member.log.size());
  member.Stop();
  member.Start();
  EXPECT_EQ(member.Current().start_index(), 0);
}

TEST(Digest, TokensOfTheReleasedBuildAreRefusedAndThenEndedEverywhere) {
  DigestMember member;
  member.Apply(kHistory);
  member.Apply({"auth_enable {}"});
  const auto log_in = [&] {
    member.Apply({"login { user: 'root' password_hash: 'h' token_digest: 'd' }"});
    return member.log.size();
  };
  const auto read = [&](uint64_t token) {
    const std::string index = std::to_string(token);
    return member.Read("range { key: 'a' } caller { token_digest: 'd' token_index: " + index + " }")
        .status;
  };
  const uint64_t old_token = log_in();
  member.BecomeReleasedStore();
  const uint64_t new_token = log_in();
  EXPECT_EQ(read(old_token), errors::kInvalidAuthToken.status());
  EXPECT_OK(read(new_token));
  const notepb::UntrustedTokens told = member.TakeNotes().at(0).untrusted_tokens();
  EXPECT_EQ(told.last_index(), old_token);
  EXPECT_THAT(told.indexes(), ElementsAre(old_token));

  // A member that was upgraded later may lack the newer token, and may hold one that we lack.
  member.Lead();
  member.TakeProposals();
  notepb::Note note;
  note.mutable_untrusted_tokens()->set_last_index(new_token);
  note.mutable_untrusted_tokens()->add_indexes(2);
  member.Tell(kThirdId, note);
  EXPECT_THAT(member.TakeProposals().at(0).token_expiry().indexes(),
              ElementsAre(2, old_token, new_token));
}

TEST(FindDivergent, CountsOnlyVotersAndBlamesTheWholeClusterWithoutAMajority) {
  const auto cluster = [](uint64_t voters, uint64_t learners = 0) {
    logpb::Membership membership;
    for (uint64_t id = 1; id <= voters + learners; ++id) {
      logpb::Member& member = *membership.add_members();
      member.set_id(id);
      member.set_is_learner(id > voters);
    }
    return membership;
  };
  EXPECT_THAT(FindDivergent({{1, 7}, {2, 7}}, cluster(5)), IsEmpty());
  EXPECT_THAT(FindDivergent({{1, 7}, {2, 8}, {3, 7}}, cluster(3)), ElementsAre(2));
  EXPECT_THAT(FindDivergent({{1, 7}, {2, 8}, {3, 7}}, cluster(5)), ElementsAre(0));
  EXPECT_THAT(FindDivergent({{1, 7}, {2, 8}, {3, 7}, {4, 8}}, cluster(4)), ElementsAre(0));
  EXPECT_THAT(FindDivergent({{1, 7}, {2, 8}, {3, 7}, {4, 8}}, cluster(3, 1)), ElementsAre(2, 4));
}

}  // namespace
}  // namespace bulkhead::applier
