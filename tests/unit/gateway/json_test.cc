// Expected texts are those of etcd 3.7.4, except where a case says otherwise.

#include <gtest/gtest.h>

#include <random>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/gateway/json_decoder.h"
#include "shared/gateway/json_encoder.h"
#include "shared/gateway/json_scanner.h"
#include "tests/support/support.h"

namespace bulkhead::gateway {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;
using google::protobuf::Message;

// The request as we would write it, or the error. The scanner gets `step` bytes at a time.
std::string Normalize(std::string_view json, const Message& prototype, size_t step) {
  JsonScanner scanner;
  size_t size = 0;
  while (size < json.size() && !scanner.done()) {
    const auto used = scanner.Scan(json.substr(size, step));
    if (!used.ok()) return std::string(used.status().message());
    size += *used;
  }
  if (const absl::Status end = scanner.End(); !end.ok()) return std::string(end.message());
  if (!scanner.done()) return "";
  const auto wire = JsonToWire(json.substr(0, size), prototype);
  if (!wire.ok()) return std::string(wire.status().message());
  std::string normal;
  EXPECT_OK(AppendJson(*wire, prototype, normal));
  return normal;
}

void Expect(const Message& prototype, const Cases& cases) {
  for (const auto& [json, outcome] : cases) {
    for (const size_t step : {1, 1 << 20}) {
      EXPECT_EQ(Normalize(json, prototype, step), outcome) << json.substr(0, 100);
    }
  }
}

TEST(JsonTest, SyntaxErrors) {
  const std::string bad = "invalid character ";
  Expect(etcdserverpb::RangeRequest(),
         {{" ", ""},
          {"{", "unexpected EOF"},
          {"nul", "unexpected EOF"},
          {"-", "unexpected EOF"},
          {"x", bad + "'x' looking for beginning of value"},
          {"\xef\xbb\xbf{}", bad + "'ï' looking for beginning of value"},
          {"nulx", bad + "'x' in literal null (expecting 'l')"},
          {R"({"a":})", bad + "'}' looking for beginning of value"},
          {R"({"a":1,})", bad + "'}' looking for beginning of object key string"},
          {R"({"a" 1})", bad + "'1' after object key"},
          {R"({"a":01})", bad + "'1' after object key:value pair"},
          {R"({"a":[1 2]})", bad + "'2' after array element"},
          {R"({"a":-})", bad + "'}' in numeric literal"},
          {R"({"a":1.})", bad + "'}' after decimal point in numeric literal"},
          {R"({"a":1e})", bad + "'}' in exponent of numeric literal"},
          {R"({"a":"\x"})", bad + "'x' in string escape code"},
          {R"({"a":"\u12g4"})", bad + "'g' in \\u hexadecimal character escape"},
          {"{\"a\":\"\n\"}", bad + "'\\n' in string literal"},
          {"{\"a\":\"\xff\"}", "proto: syntax error (line 1:6): invalid UTF-8 in string"},
          {"null", "proto: syntax error (line 1:1): unexpected token null"},
          {"1", "proto: syntax error (line 1:1): unexpected token 1"},
          {"[]", "proto: syntax error (line 1:1): unexpected token ["},
          {"{}x", "{}"},
          // These two are ours.
          {R"({"a":"\ud800"})", "proto: syntax error (line 1:6): unpaired surrogate in string"},
          {std::string(100'000, '['), bad + "'[' exceeded max depth"}});
}

TEST(JsonTest, Fields) {
  Expect(etcdserverpb::RangeRequest(),
         {{R"({"rangeEnd":"YQ==","keys_only":true})", R"({"range_end":"YQ==","keys_only":true})"},
          {R"({"RangeEnd":1,"x":{"y":[{},"]"]},"x":2,"key":null,"limit":0})", "{}"},
          {R"({"k\u0065y":"YQ=="})", R"({"key":"YQ=="})"},
          {R"({"key":null,"key":"YQ=="})", R"(proto: (line 1:13): duplicate field "key")"},
          {R"({"sort_order":"DESCEND"})", R"({"sort_order":"DESCEND"})"},
          {R"({"sort_order":2.0})", R"({"sort_order":"DESCEND"})"},
          {R"({"sort_order":7})", R"({"sort_order":7})"},
          {R"({"sort_order":"descend","sort_target":"2"})", "{}"},
          {R"({"sort_order":true})",
           "proto: (line 1:15): invalid value for enum field sortOrder: true"},
          {R"({"keys_only":"true"})",
           R"(proto: (line 1:14): invalid value for bool field keysOnly: "true")"},
          {"\n {\"é\":1,\n\"é2\":2, \"key\":1}",
           "proto: (line 2:15): invalid value for bytes field key: 1"}});
  Expect(etcdserverpb::WatchCreateRequest(),
         {{R"({"filters":["X","NODELETE",0]})", R"({"filters":["NODELETE","NOPUT"]})"}});
  Expect(etcdserverpb::MemberUpdateRequest(),
         {{R"({"ID":18446744073709551615,"peerURLs":["\u00e9\ud83d\ude00\n\"",""]})",
           R"({"ID":"18446744073709551615","peerURLs":["é😀\n\"",""]})"},
          {R"({"ID":-1})", "proto: (line 1:7): invalid value for uint64 field ID: -1"},
          {R"({"peerURLs":[null]})",
           "proto: (line 1:14): invalid value for string field peerURLs: null"}});
}

TEST(JsonTest, ListsAndOneofs) {
  Expect(etcdserverpb::TxnRequest(),
         {{R"({"success":{}})", "proto: syntax error (line 1:12): unexpected token {"},
          {R"({"success":[null]})", "proto: syntax error (line 1:13): unexpected token null"},
          {R"({"success":[{"request_put":null,"requestRange":{}}],"failure":null})",
           R"({"success":[{"request_range":{}}]})"},
          {R"({"compare":[{"version":0}]})", R"({"compare":[{"version":"0"}]})"},
          {R"({"success":[{"request_put":{},"request_range":{}}]})",
           R"(proto: (line 1:31): error parsing "request_range", oneof )"
           "etcdserverpb.RequestOp.request is already set"}});
}

TEST(JsonTest, Integers) {
  Cases cases;
  const Cases good = {{"\"1\"", "1"},   {"1.0", "1"},
                      {"1e2", "100"},   {"\"1E+2\"", "100"},
                      {"100e-2", "1"},  {"0.01e2", "1"},
                      {"\"1 2\"", "1"}, {"-9223372036854775808", "-9223372036854775808"}};
  for (const auto& [text, value] : good) {
    cases.emplace_back("{\"limit\":" + text + "}", "{\"limit\":\"" + value + "\"}");
  }
  for (const std::string text : {"1.5", "\" 1\"", "\"1 \"", "\"+1\"", "\"01\"", "\"\"", "\"1x\"",
                                 "true", "9223372036854775808", "1e30", "1e99999999999"}) {
    cases.emplace_back("{\"limit\":" + text + "}",
                       "proto: (line 1:10): invalid value for int64 field limit: " + text);
  }
  cases.emplace_back(R"({"limit":-0,"revision":0e99})", "{}");
  Expect(etcdserverpb::RangeRequest(), cases);
}

TEST(JsonTest, Base64) {
  Cases cases = {{R"({"key":"YQ"})", R"({"key":"YQ=="})"},
                 {R"({"key":"YR=="})", R"({"key":"YQ=="})"},
                 {R"({"key":"YWJj\nZA"})", R"({"key":"YWJjZA=="})"},
                 {R"({"key":"-_8"})", R"({"key":"+/8="})"}};
  for (const std::string text : {"YQ=", "Y", "-/8=", "Y\\nQ==", "Y\\nQ=", "Y Q=", "YQ..", "===="}) {
    cases.emplace_back("{\"key\":\"" + text + "\"}",
                       "proto: (line 1:8): invalid value for bytes field key: \"" + text + "\"");
  }
  Expect(etcdserverpb::RangeRequest(), cases);
}

TEST(JsonTest, TransactionsNestPastTheOperationLimit) {
  std::string json = "{}";
  for (int i = 0; i < 300; ++i) json.insert(0, R"({"success":[{"request_txn":)").append("}]}");
  Expect(etcdserverpb::TxnRequest(), {{json, json}});
}

TEST(JsonTest, DamagedTextIsJudgedTheSameHoweverItArrives) {
  const std::string whole =
      R"({"compare":[{"key":"YQ==","target":"MOD","modRevision":-1.5e1}],"x":[true,null,"\u00e9"],)"
      R"("success":[{"request_txn":{"failure":[{"request_put":{"lease":"7","prev_kv":false}}]}}]})";
  for (const uint64_t seed : test::Seeds(2000)) {
    std::mt19937_64 random(seed);
    std::string json = whole;
    for (uint64_t i = random() % 3; i < 3; ++i) {
      json.replace(random() % json.size(), random() % 3,
                   whole.substr(random() % whole.size(), random() % 4));
    }
    const etcdserverpb::TxnRequest prototype;
    ASSERT_EQ(Normalize(json, prototype, 1 + random() % 9), Normalize(json, prototype, json.size()))
        << "seed " << seed;
  }
}

TEST(JsonTest, PiecewiseOutputPutsTheListFirst) {
  etcdserverpb::RangeResponse response;
  response.mutable_header()->set_revision(300);
  response.add_kvs()->set_key("a");
  response.add_kvs();
  response.set_count(300);
  const std::string wire = response.SerializeAsString();
  for (size_t step = 1; step <= wire.size(); ++step) {
    PiecewiseEncoder encoder(response);
    std::string json;
    for (size_t at = 0; at < wire.size(); at += step) {
      ASSERT_OK(encoder.Add(wire.substr(at, step), json));
    }
    ASSERT_OK(encoder.End(json));
    EXPECT_EQ(json, R"({"kvs":[{"key":"YQ=="},{}],"header":{"revision":"300"},"count":"300"})");
  }
}

}  // namespace
}  // namespace bulkhead::gateway
