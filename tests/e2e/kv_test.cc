#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "shared/api/text.h"
#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

constexpr const char* kAll = R"(key: '\0' range_end: '\0' )";

// "a=1 b=2".
std::string Pairs(const google::protobuf::RepeatedPtrField<mvccpb::KeyValue>& kvs) {
  std::string text;
  for (const auto& kv : kvs) text += (text.empty() ? "" : " ") + kv.key() + "=" + kv.value();
  return text;
}

class KvTest : public testing::Test {
 protected:
  std::string List(const std::string& request) { return Pairs(kv_.Range(request).value().kvs()); }
  std::string ListAll(const std::string& options = "") { return List(kAll + options); }

  // Revisions 2 to 7 leave a=4 (version 3, mod 7), b=9 (version 2, mod 6) and c=1 (created 2).
  void Fill() {
    for (const char* pair : {"c1", "a2", "b3", "a5", "b9", "a4"}) {
      kv_.Set({pair[0]}, {pair[1]}).value();
    }
  }

  Cluster cluster_{1};
  Client& kv_ = cluster_[0].client();
};

TEST_F(KvTest, PutKeepsRevisionsAndVersions) {
  EXPECT_EQ(kv_.Revision(), 1);
  EXPECT_FALSE(kv_.Put("key: 'k' value: 'one' prev_kv: true").value().has_prev_kv());
  const auto second = kv_.Put("key: 'k' value: 'two' prev_kv: true").value();
  EXPECT_EQ(second.header().revision(), 3);
  EXPECT_EQ(second.prev_kv().value(), "one");

  ASSERT_OK(kv_.LeaseGrant(600, 7));
  ASSERT_OK(kv_.Put("key: 'k' ignore_value: true lease: 7"));
  ASSERT_OK(kv_.Put("key: 'k' value: 'three' ignore_lease: true"));
  EXPECT_EQ(List("key: 'k' revision: 4"), "k=two");
  EXPECT_EQ(OneLine(kv_.Range("key: 'k'").value().kvs(0)),
            R"(key: "k" create_revision: 2 mod_revision: 5 version: 4 value: "three" lease: 7)");

  ASSERT_OK(kv_.DeleteRange("key: 'k'"));
  ASSERT_OK(kv_.Set("k", ""));
  EXPECT_EQ(OneLine(kv_.Range("key: 'k'").value().kvs(0)),
            R"(key: "k" create_revision: 7 mod_revision: 7 version: 1)");
}

TEST_F(KvTest, RangeHonoursEveryOption) {
  Fill();
  EXPECT_EQ(ListAll(), "a=4 b=9 c=1");
  EXPECT_EQ(List("key: 'a' range_end: 'c'"), "a=4 b=9");
  EXPECT_EQ(List(R"(key: 'b' range_end: '\0' serializable: true)"), "b=9 c=1");
  EXPECT_EQ(List("key: 'c' range_end: 'a'"), "");
  EXPECT_EQ(ListAll("revision: 3"), "a=2 c=1");
  EXPECT_EQ(ListAll("keys_only: true"), "a= b= c=");

  EXPECT_EQ(ListAll("sort_order: DESCEND"), "c=1 b=9 a=4");
  EXPECT_EQ(ListAll("sort_order: ASCEND sort_target: VERSION"), "c=1 b=9 a=4");
  EXPECT_EQ(ListAll("sort_order: ASCEND sort_target: CREATE"), "c=1 a=4 b=9");
  EXPECT_EQ(ListAll("sort_target: MOD"), "c=1 b=9 a=4");
  EXPECT_EQ(ListAll("sort_order: DESCEND sort_target: VALUE limit: 2"), "b=9 a=4");

  EXPECT_EQ(ListAll("min_mod_revision: 6"), "a=4 b=9");
  EXPECT_EQ(ListAll("max_mod_revision: 6"), "b=9 c=1");
  EXPECT_EQ(ListAll("min_create_revision: 3 max_create_revision: 3"), "a=4");

  const auto page = kv_.Range(kAll + "limit: 2 revision: 4"s).value();
  EXPECT_EQ(Pairs(page.kvs()), "a=2 b=3");
  EXPECT_TRUE(page.more());
  EXPECT_EQ(page.count(), 3);
  EXPECT_EQ(page.header().revision(), 7);
  const auto counted = kv_.Range(kAll + "count_only: true"s).value();
  EXPECT_EQ(counted.count(), 3);
  EXPECT_EQ(counted.kvs_size(), 0);
}

TEST_F(KvTest, DeleteRangeTakesOneRevisionOrNone) {
  Fill();
  const auto deleted = kv_.DeleteRange("key: 'a' range_end: 'c' prev_kv: true").value();
  EXPECT_EQ(deleted.deleted(), 2);
  EXPECT_EQ(Pairs(deleted.prev_kvs()), "a=4 b=9");
  EXPECT_EQ(deleted.header().revision(), 8);
  EXPECT_EQ(kv_.DeleteRange("key: 'a'").value().header().revision(), 8);
  EXPECT_EQ(ListAll(), "c=1");
  EXPECT_EQ(ListAll("revision: 7"), "a=4 b=9 c=1");
}

TEST_F(KvTest, NestedTxnComparesWithTheStateBeforeIt) {
  Fill();
  const auto txn = kv_.Txn(R"(
      compare { key: 'a' target: VERSION result: EQUAL version: 3 }
      compare { key: 'a' range_end: 'c' target: MOD result: GREATER mod_revision: 5 }
      compare { key: 'z' target: CREATE result: EQUAL create_revision: 0 }
      success { request_put { key: 'a' value: 'new' } }
      success { request_txn {
        compare { key: 'a' target: VALUE result: EQUAL value: '4' }
        success { request_delete_range { key: 'b' } }
        failure { request_delete_range { key: 'c' } } } }
      success { request_range { key: 'a' range_end: 'z' } })")
                       .value();
  EXPECT_TRUE(txn.succeeded());
  EXPECT_EQ(txn.header().revision(), 8);
  ASSERT_EQ(txn.responses_size(), 3);
  EXPECT_TRUE(txn.responses(1).response_txn().succeeded());
  EXPECT_EQ(Pairs(txn.responses(2).response_range().kvs()), "a=new c=1");

  const auto failed = kv_.Txn(R"(
      compare { key: 'c' target: LEASE result: NOT_EQUAL lease: 0 }
      success { request_put { key: 'c' } }
      failure { request_range { key: 'c' } })")
                          .value();
  EXPECT_FALSE(failed.succeeded());
  EXPECT_EQ(failed.header().revision(), 8);
  EXPECT_EQ(Pairs(failed.responses(0).response_range().kvs()), "c=1");
}

TEST_F(KvTest, CompactDropsOnlyHistoryAndOutlivesARestart) {
  const absl::Status compacted =
      absl::OutOfRangeError("etcdserver: mvcc: required revision has been compacted");
  const absl::Status future =
      absl::OutOfRangeError("etcdserver: mvcc: required revision is a future revision");
  Fill();
  ASSERT_OK(kv_.Compact(5));
  EXPECT_EQ(ListAll("revision: 5"), "a=5 b=3 c=1");
  EXPECT_EQ(kv_.Range("key: 'a' revision: 4").status(), compacted);
  EXPECT_EQ(kv_.Compact(5).status(), compacted);
  EXPECT_EQ(kv_.Range("key: 'a' revision: 8").status(), future);
  EXPECT_EQ(kv_.Compact(8).status(), future);

  // No key is left to tell the revision.
  ASSERT_OK(kv_.DeleteRange(kAll));
  ASSERT_OK(kv_.Compact(8));
  cluster_[0].Stop();
  cluster_.Start();
  EXPECT_EQ(cluster_[0].client().Range("key: 'a' revision: 7").status(), compacted);
  EXPECT_EQ(cluster_[0].client().Set("a", "").value(), 9);
}

TEST_F(KvTest, KeysAreAnyBytesOfAnyLength) {
  const Words keys = {
      "\0"s, "a", "a\0"s, "a\0\0"s, "a\0\1"s, "a\1", std::string(1 << 20, 'k'), "\xff", "\xff\xff"};
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
    ASSERT_OK(kv_.Set(*key, key->substr(0, 9)));
  }
  const auto all = kv_.Range(kAll).value();
  Words listed;
  for (const auto& kv : all.kvs()) listed.push_back(kv.key());
  EXPECT_TRUE(listed == keys);
  for (const std::string& key : keys) EXPECT_EQ(kv_.Get(key), key.substr(0, 9));
}

TEST_F(KvTest, ALargeRangeArrivesWhole) {
  const std::string value(1 << 20, 'v');
  for (int i = 10; i < 30; ++i) ASSERT_OK(kv_.Set(std::to_string(i), value));
  const auto all = kv_.Range(kAll).value();
  ASSERT_EQ(all.kvs_size(), 20);
  for (int i = 0; i < 20; ++i) {
    EXPECT_EQ(all.kvs(i).key(), std::to_string(10 + i));
    EXPECT_TRUE(all.kvs(i).value() == value);
  }
}

TEST_F(KvTest, InvalidRequestsGetEtcdsErrorsAndChangeNothing) {
  const auto invalid = [](const std::string& text) {
    return absl::InvalidArgumentError("etcdserver: " + text);
  };
  const absl::Status no_lease = absl::NotFoundError("etcdserver: requested lease not found");
  EXPECT_EQ(kv_.Put("value: 'v'").status(), invalid("key is not provided"));
  EXPECT_EQ(kv_.Range("").status(), invalid("key is not provided"));
  EXPECT_EQ(kv_.DeleteRange("").status(), invalid("key is not provided"));
  EXPECT_EQ(kv_.Range("key: 'k' sort_order: 9").status(), invalid("invalid sort option"));
  EXPECT_EQ(kv_.Put("key: 'k' ignore_value: true").status(), invalid("key not found"));
  EXPECT_EQ(kv_.Put("key: 'k' value: 'v' ignore_value: true").status(),
            invalid("value is provided"));
  EXPECT_EQ(kv_.Put("key: 'k' lease: 1 ignore_lease: true").status(), invalid("lease is provided"));
  EXPECT_EQ(kv_.Put("key: 'k' lease: 1").status(), no_lease);

  const std::string put = "success { request_put { key: 'k' } } ";
  EXPECT_EQ(kv_.Txn(put + put).status(), invalid("duplicate key given in txn request"));
  EXPECT_EQ(kv_.Txn(put + "success { request_put { key: 'l' lease: 1 } }").status(), no_lease);
  std::string many;
  for (int i = 0; i < 129; ++i) many += "success { request_range { key: 'k' } } ";
  EXPECT_EQ(kv_.Txn(many).status(), invalid("too many operations in txn request"));

  EXPECT_EQ(kv_.Revision(), 1);
}

TEST_F(KvTest, OversizedRequestsAreRefused) {
  EXPECT_EQ(kv_.Set("k", std::string(1600 << 10, 'v')).status(),
            absl::InvalidArgumentError("etcdserver: request is too large"));
  EXPECT_EQ(
      kv_.Set("k", std::string(3 << 20, 'v')).status(),
      absl::ResourceExhaustedError("grpc: received message larger than max (3145736 vs. 2097152)"));
  EXPECT_EQ(kv_.Set("k", std::string(1500 << 10, 'v')).value(), 2);
}

TEST_F(KvTest, MalformedRequestsAreRefusedAndKillNothing) {
  const auto daemons = cluster_[0].process().Children();
  // A key that is cut short, an endless number, and a wire type that does not exist.
  for (const std::string& bytes : {"\x0a\x7fk"s, std::string(20, '\xff'), "\x0a\x01k\x0f"s}) {
    for (const char* method : {"/etcdserverpb.KV/Put", "/etcdserverpb.KV/Range",
                               "/etcdserverpb.KV/Txn", "/etcdserverpb.Lease/LeaseGrant"}) {
      const absl::Status status = kv_.CallRaw(method, bytes);
      EXPECT_TRUE(absl::IsInternal(status)) << method << ": " << status;
      EXPECT_THAT(status.ToString(), HasSubstr("unmarshal"));
    }
  }
  EXPECT_TRUE(absl::IsUnimplemented(kv_.CallRaw("/etcdserverpb.KV/Absent", "")));
  EXPECT_THAT(Exchange(cluster_[0].client_port(), "this is neither HTTP nor gRPC\r\n\r\n"),
              testing::AnyOf("", HasSubstr("400 Bad Request")));

  EXPECT_EQ(kv_.Set("k", "v").value(), 2);
  EXPECT_EQ(cluster_[0].process().Children(), daemons);
}

}  // namespace
}  // namespace bulkhead::e2e
