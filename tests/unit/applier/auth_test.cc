#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <random>
#include <set>

#include "daemons/applier/auth/tokens.h"
#include "shared/api/auth_errors.h"
#include "shared/auth/password.h"
#include "shared/base/range_set.h"
#include "tests/support/cost.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using std::chrono::seconds;

const absl::Status kOk;

// Its users have the hash "h".
void EnableAuth(Member& member) {
  for (const char* entry : {
           "auth_user_add { name: 'root' hashedPassword: 'aA==' }",
           "auth_user_grant_role { user: 'root' role: 'root' }",
           "auth_user_add { name: 'ann' hashedPassword: 'aA==' }",
           "auth_role_add { name: 'r' }",
           "auth_role_grant_permission { name: 'r' perm { permType: READWRITE key: 'a' } }",
           "auth_user_grant_role { user: 'ann' role: 'r' }",
           "auth_enable {}",
       }) {
    ASSERT_EQ(member.Write(entry).status, kOk) << entry;
  }
}

constexpr const char* kAsRoot = " header { username: 'root' auth_revision: 7 }";

std::string LoginEntry(const std::string& user) {
  return "login { user: '" + user + "' password_hash: 'h' token_digest: 'd' }";
}

// The text of a Caller field.
std::string TokenAt(uint64_t index) {
  return " caller { token_index: " + std::to_string(index) + " token_digest: 'd' }";
}

std::string LogIn(Member& member, const std::string& user) {
  return TokenAt(member.Write(LoginEntry(user)).As<ipcpb::LoggedIn>().index());
}

absl::Status ReadWith(Member& member, const std::string& caller) {
  return member.Read("range { key: 'a' }" + caller).status;
}

TEST(RangeSet, CoversExactlyWhatItsRangesContain) {
  using namespace std::string_literals;
  // With each key comes the next after it, so that no gap can hide between them.
  const std::vector<std::string> keys = {"\0"s, "\0\0"s, "a", "a\0"s, "a\0\0"s, "b", "b\0"s, "c"};
  std::vector<std::string> ends = keys;
  ends.emplace_back();
  std::vector<std::string> all = keys;
  for (const std::string& key : keys) all.push_back(key + '\0');
  std::mt19937_64 random(test::Seeds(1).front());
  for (int round = 0; round < 500; ++round) {
    std::vector<KeyRange> ranges(random() % 5);
    for (KeyRange& range : ranges) {
      const std::string& key = keys[random() % keys.size()];
      range = KeyRange::Of(key, ends[random() % ends.size()]);
    }
    const RangeSet set(ranges);
    const auto allowed = [&](const std::string& key) {
      return std::ranges::any_of(ranges, [&](const KeyRange& one) { return one.Contains(key); });
    };
    for (const std::string& key : keys) {
      for (const std::string& end : ends) {
        const KeyRange asked = KeyRange::Of(key, end);
        const auto passes = [&](const std::string& k) { return !asked.Contains(k) || allowed(k); };
        ASSERT_EQ(set.Covers(key, end), allowed(key) && std::ranges::all_of(all, passes)) << round;
      }
    }
  }
}

TEST(Auth, ChecksWhoReadsUsersRolesMembersAndAlarms) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string ann = LogIn(member, "ann");
  const std::string root = LogIn(member, "root");
  const auto read = [&](const std::string& text, const std::string& caller) {
    etcdserverpb::InternalRaftRequest request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request));
    return member.Read("auth_read: '" + absl::CEscape(request.SerializeAsString()) + "'" + caller);
  };
  for (const char* own : {"auth_user_get { name: 'ann' }", "auth_role_get { role: 'r' }"}) {
    EXPECT_EQ(read(own, ann).status, kOk) << own;
    EXPECT_EQ(read(own, "").status, errors::kUserEmpty.status()) << own;
  }
  for (const char* others : {"auth_user_get { name: 'root' }", "auth_role_get { role: 'root' }",
                             "auth_user_list {}", "auth_role_list {}"}) {
    EXPECT_EQ(read(others, ann).status, errors::kPermissionDenied.status()) << others;
    EXPECT_EQ(read(others, "").status, errors::kUserEmpty.status()) << others;
  }
  EXPECT_EQ(read("auth_user_get { name: '' }", "").status, errors::kUserEmpty.status());
  read("auth_user_delete { name: 'ann' }", root);  // A query changes nothing.
  EXPECT_THAT(read("auth_user_list {}", root).As<etcdserverpb::AuthUserListResponse>().users(),
              testing::ElementsAre("ann", "root"));
  for (const std::string query : {"member_list {}", "list_alarms {}"}) {
    EXPECT_EQ(member.Read(query + ann).status, kOk) << query;
    EXPECT_EQ(member.Read(query).status, errors::kUserEmpty.status()) << query;
  }
}

TEST(Auth, TakesTheEntriesThatEtcdWrites) {
  std::set<std::string> hashes;
  for (int run = 0; run < 2; ++run) {
    Member member;
    member.config.bcrypt_cost = 4 + run;
    member.Start();
    EnableAuth(member);
    const auto write = [&](const std::string& entry) { return member.Write(entry).status; };
    const std::string ann = " header { ID: 9 username: 'ann' auth_revision: 7 }";
    EXPECT_EQ(write("put { key: 'a' }" + ann), kOk);
    EXPECT_EQ(write("put { key: 'b' }" + ann), errors::kPermissionDenied.status());
    EXPECT_EQ(write("put { key: 'a' } header { ID: 9 }"), errors::kUserEmpty.status());
    // etcd checks these before it logs them, if at all.
    EXPECT_EQ(write("compaction { revision: 1 }" + ann), kOk);
    EXPECT_EQ(write("lease_grant { ID: 1 TTL: 5 } header { ID: 9 }"), kOk);
    EXPECT_EQ(write("authenticate { name: 'ann' simple_token: 'abcdefghijklmnop' }"), kOk);
    EXPECT_EQ(write("auth_status {}"), kOk);
    // From 3.4, which leaves the hashing to each member.
    EXPECT_EQ(write(std::string("auth_user_add { name: 'old' password: 'plain' }") + kAsRoot), kOk);
    EXPECT_EQ(write("put { key: 'a' }" + ann), errors::kAuthOldRevision.status());
    EXPECT_EQ(write(std::string("lease_revoke { ID: 1 }") + kAsRoot), kOk);
    hashes.insert(member.Read("password_of: 'old'").As<ipcpb::AuthAnswer>().value());
  }
  ASSERT_EQ(hashes.size(), 1);
  EXPECT_TRUE(auth::PasswordMatches("plain", *hashes.begin()));
}

TEST(Auth, JudgesAnEntryByTheStateThatItMeets) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string root = LogIn(member, "root");
  const std::string ann = LogIn(member, "ann");
  const auto submit = [&](const std::string& entry) {
    return member.Submit(FromText<pb::InternalRaftRequest>(entry));
  };
  // All in one batch, so that nothing has been committed when the next is checked.
  submit("lease_grant { ID: 1 TTL: 60 }" + root);
  const uint64_t before = submit("put { key: 'a' lease: 1 }" + ann);
  submit("put { key: 'b' lease: 1 }" + root);
  const uint64_t after = submit("lease_revoke { ID: 1 }" + ann);
  const uint64_t compaction = submit("compaction { revision: 1 }" + ann);
  const uint64_t alarm = submit("alarm { action: ACTIVATE alarm: NOSPACE }" + ann);
  submit("auth_user_change_password { name: 'ann' hashedPassword: 'aQ==' }" + root);
  const uint64_t put = submit("put { key: 'a' }" + ann);
  const uint64_t login = submit(LoginEntry("ann"));
  EXPECT_EQ(member.Await(before).status, kOk);
  for (const uint64_t request : {after, compaction, alarm}) {
    EXPECT_EQ(member.Await(request).status, errors::kPermissionDenied.status());
  }
  EXPECT_EQ(member.Await(put).status, errors::kInvalidAuthToken.status());
  EXPECT_EQ(member.Await(login).status, errors::kAuthOldRevision.status());
}

// Each etcd 3.4 salted passwords by itself, so the hash that another member checked is not ours.
TEST(Auth, ALoginCountsWhateverHashThisMemberHolds) {
  Member member;
  member.Start();
  EnableAuth(member);
  member.Submit(FromText<pb::InternalRaftRequest>(
                    "login { user: 'ann' password_hash: 'another salt' token_digest: 'd' }"),
                Member::kOtherId);
  EXPECT_EQ(member.Write("put { key: 'a' }" + TokenAt(member.log.size())).status, kOk);
}

TEST(Auth, ATransactionScansEachLeaseOnce) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string ann = LogIn(member, "ann");
  ASSERT_EQ(member
                .Write(std::string("auth_role_grant_permission { name: 'r' perm { permType: "
                                   "WRITE key: 'k' range_end: 'l' } }") +
                       kAsRoot)
                .status,
            kOk);
  const auto puts = [](const std::string& branch, const std::string& prefix, int count,
                       int leases) {
    std::string text = "txn {";
    for (int i = 0; i < count; ++i) {
      absl::StrAppend(&text, branch, " { request_put { key: '", prefix, i,
                      "' lease: ", 1 + i % leases, " } }");
    }
    return text + "}";
  };
  ASSERT_EQ(member.Write("lease_grant { ID: 1 TTL: 60 }" + ann).status, kOk);
  ASSERT_EQ(member.Write("lease_grant { ID: 2 TTL: 60 }" + ann).status, kOk);
  ASSERT_EQ(member.Write(puts("success", "k", 4000, 2) + ann).status, kOk);
  // The branch that does not run is checked too.
  const auto cost = [&](int leases) {
    const std::string entry = puts("failure", "kk", 128, leases) + ann;
    return test::CpuCost([&] { EXPECT_EQ(member.Write(entry).status, kOk); });
  };
  EXPECT_LT(cost(2), 10 * cost(1));
}

TEST(Auth, GrantingARangeAgainReplacesItsType) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string ann = LogIn(member, "ann");
  const auto grant = [&](const std::string& type) {
    return member.Write("auth_role_grant_permission { name: 'r' perm { permType: " + type +
                        " key: 'a' range_end: 'c' } }" + kAsRoot);
  };
  ASSERT_EQ(grant("READWRITE").status, kOk);
  EXPECT_EQ(member.Write("put { key: 'b' }" + ann).status, kOk);
  ASSERT_EQ(grant("READ").status, kOk);
  EXPECT_EQ(member.Write("put { key: 'b' }" + ann).status, errors::kPermissionDenied.status());
}

TEST(Auth, SaysNothingOfAuthUntilItHasCaughtUp) {
  Member member;
  member.Start();
  EnableAuth(member);
  member.Crash();
  member.api.sent.clear();
  member.Start();
  member.Turn();
  const auto told = Take<ipc::StoreStatus>(member.api);
  for (const auto& status : told) EXPECT_NE(status.header.auth, ipc::StoreStatus::Auth::kOff);
  EXPECT_EQ(told.back().header.auth, ipc::StoreStatus::Auth::kOn);
}

TEST(Auth, OnlyTheLeaderExpiresTokensAndTheyStayDead) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string idle = LogIn(member, "ann");
  const std::string busy = LogIn(member, "ann");
  member.Advance(seconds(400));
  member.Lead();
  member.Advance(seconds(299));
  EXPECT_EQ(ReadWith(member, busy), kOk);
  member.Advance(seconds(4));
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(ReadWith(member, idle), errors::kInvalidAuthToken.status());
    EXPECT_EQ(ReadWith(member, busy), kOk);
    member.Crash();
    member.Start();
  }
}

TEST(Auth, AMemberWithoutALeaderGoesByItsOwnClock) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string token = LogIn(member, "ann");
  member.SetRole(member.term, 0);
  member.Advance(seconds(299));
  EXPECT_EQ(ReadWith(member, token), kOk);
  member.Advance(seconds(301));
  EXPECT_EQ(ReadWith(member, token), errors::kInvalidAuthToken.status());
}

TEST(Auth, TooManyTokensCostOnlyTheUserWhoHasTheMost) {
  Member member;
  member.Start();
  EnableAuth(member);
  const std::string root = LogIn(member, "root");
  const std::string oldest = LogIn(member, "ann");
  const std::string second = LogIn(member, "ann");
  const auto login = FromText<pb::InternalRaftRequest>(LoginEntry("ann")).SerializeAsString();
  for (size_t count = 3; count <= Tokens::kTokensMax; ++count) member.Append(login);
  member.Turn();
  EXPECT_EQ(ReadWith(member, oldest), errors::kInvalidAuthToken.status());
  EXPECT_EQ(ReadWith(member, second), kOk);
  EXPECT_EQ(ReadWith(member, root), kOk);
}

}  // namespace
}  // namespace bulkhead::applier
