// Entries of an adopted log have the effect that their version of etcd gave them.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <google/protobuf/util/delimited_message_util.h>

#include <fstream>

#include "daemons/applier/offline/adopted_tail.h"
#include "daemons/applier/offline/offline_host.h"
#include "daemons/applier/store/store_directory.h"
#include "proto/bulkhead/offline.pb.h"
#include "shared/auth/password.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

// Ann may write "w", but not read it. The lease 1 holds a key that she may not write.
class DialectTest : public testing::TestWithParam<int> {
 protected:
  DialectTest() {
    member_.Start();
    for (const char* entry : {
             "lease_grant { ID: 1 TTL: 60 }",
             "put { key: 'other' lease: 1 }",
             "put { key: 'other' lease: 1 }",
             "compaction { revision: 3 }",
             "auth_user_add { name: 'root' }",
             "auth_user_grant_role { user: 'root' role: 'root' }",
             "auth_user_add { name: 'ann' }",
             "auth_role_add { name: 'r' }",
             "auth_role_grant_permission { name: 'r' perm { permType: WRITE key: 'w' } }",
             "auth_user_grant_role { user: 'ann' role: 'r' }",
             "auth_enable {}",
         }) {
      EXPECT_OK(member_.Write(entry).status);
    }
  }

  static bool IsBefore(int minor) { return GetParam() < minor; }

  static std::string Encode(const std::string& user, const std::string& entry) {
    const std::string header = absl::StrCat(" header { ID: 1 auth_revision: 99 username: '", user,
                                            "' etcd_minor: ", GetParam(), " }");
    return FromText<pb::InternalRaftRequest>(entry + header).SerializeAsString();
  }

  void Adopt(const std::string& user, const std::string& entry) {
    member_.Append(Encode(user, entry));
  }

  bool Writes(const std::string& user, const std::string& ops) {
    const int64_t before = member_.Status().header().revision();
    Adopt(user, "txn { " + ops + " }");
    return member_.Status().header().revision() != before;
  }

  pb::AuthRoleGetResponse Role() {
    return member_.Write("auth_role_get { role: 'r' } header { username: 'root' }")
        .As<pb::AuthRoleGetResponse>();
  }

  Member member_;
};

TEST_P(DialectTest, TransactionsGetTheChecksOfTheirVersion) {
  const std::string put = "success { request_put { key: 'w' } }";
  EXPECT_TRUE(Writes("ann", put));
  EXPECT_FALSE(Writes("ann", "success { request_put { key: 'other' } }"));
  EXPECT_FALSE(Writes("ann", "compare { key: 'w' result: GREATER } " + put));
  for (const std::string& ops : std::vector<std::string>{
           "success { request_put { key: 'w' prev_kv: true } }",
           "success { request_put { key: 'w' lease: 1 } }",
           "success { request_txn { success { request_put { key: 'other' } } } }",
           put + "success { request_range { key: 'w' } }",
           put + "failure { request_range { key: 'w' } }",
       }) {
    EXPECT_EQ(Writes("ann", ops), IsBefore(7)) << ops;
  }
  for (const char* revision : {"2", "1000"}) {
    const std::string range =
        absl::StrCat("success { request_range { key: 'w' revision: ", revision, " } }");
    EXPECT_EQ(Writes("root", put + range), IsBefore(7));
    EXPECT_FALSE(Writes("root", absl::StrCat(put, "success { request_txn { ", range, " } }")));
  }
  Adopt("root", "alarm { action: ACTIVATE alarm: NOSPACE }");
  EXPECT_FALSE(Writes("root", put));
  EXPECT_EQ(Writes("root", "success { request_txn { " + put + " } }"), IsBefore(7));
}

TEST_P(DialectTest, PermissionsAreGrantedAsEtcdDid) {
  const auto grant = [&](const std::string& permission) {
    Adopt("root", "auth_role_grant_permission { name: 'r' perm { " + permission + " } }");
    return Role().perm_size();
  };
  EXPECT_EQ(grant("permType: READ key: 'w'"), 1);
  EXPECT_EQ(grant("permType: READ key: 'w' range_end: 'x'"), 2);
  EXPECT_EQ(grant("permType: WRITE key: 'w' range_end: 'x'"), 3);
  EXPECT_EQ(grant(R"(permType: READ range_end: '\0')"), IsBefore(5) ? 4 : 3);
}

TEST_P(DialectTest, OnlyTheOldestHashesAnEmptyPassword) {
  Adopt("root", "auth_user_add { name: 'bob' }");
  const std::string hash = member_.Read("password_of: 'bob'").As<ipcpb::AuthAnswer>().value();
  EXPECT_EQ(auth::PasswordMatches("", hash), IsBefore(5));
}

TEST_P(DialectTest, AdoptionStopsAtAnEntryThatPatchReleasesDisagreeOn) {
  member_.Stop();
  OfflineHost host;
  const auto database = StoreDirectory(host, {}, member_.directory.path()).Open().value();
  const auto check = [&](uint64_t index, const std::string& ops, const std::string& more = "") {
    const test::TempDir dir;
    std::ofstream file(dir.path() + "/records");
    offlinepb::LogRecord record;
    record.mutable_entry()->set_index(index);
    record.mutable_entry()->set_payload(Encode("ann", "txn { " + ops + " } " + more));
    google::protobuf::util::SerializeDelimitedToOstream(record, &file);
    record.mutable_hard_state();
    google::protobuf::util::SerializeDelimitedToOstream(record, &file);
    file.close();
    return CheckAdoptedTail(host, database, dir.path() + "/records").ok();
  };
  const uint64_t applied = member_.log.size();
  const std::string disputed = "success { request_put { key: 'w' prev_kv: true } }";
  EXPECT_EQ(check(applied + 1, disputed), GetParam() != 5 && GetParam() != 6);
  EXPECT_FALSE(check(applied + 1, disputed, "etcd_mode { minor: 5 }"));
  EXPECT_TRUE(check(applied + 1, disputed, "etcd_mode { minor: 5 } origin { member: 1 }"));
  EXPECT_TRUE(check(applied, disputed));
  EXPECT_TRUE(check(applied + 1, "success { request_put { key: 'w' lease: 2 } }"));
  EXPECT_TRUE(check(applied + 1, "success { request_put { key: 'other' prev_kv: true } }"));
}

INSTANTIATE_TEST_SUITE_P(Minor, DialectTest, testing::Range(4, 8));

}  // namespace
}  // namespace bulkhead::applier
