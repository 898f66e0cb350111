#include <gmock/gmock.h>

#include "shared/gateway/gateway.h"
#include "tests/unit/net/harness.h"

namespace bulkhead::gateway {
namespace {

using testing::HasSubstr;

// Answers each message with an empty one.
class Answerer : public net::CallHandler {
 public:
  explicit Answerer(net::Call& call) : call_(call) {}
  void OnMessage(std::string_view /*message*/) override { call_.Write({}); }

 private:
  net::Call& call_;
};

TEST(HalfSentJsonTest, RequestsAreRefusedAndRestingStreamsAreNot) {
  test::TestServer server;
  const auto start = [](net::Call& call) { return std::make_unique<Answerer>(call); };
  server.methods = {{"/etcdserverpb.KV/Range", {false, start}},
                    {"/etcdserverpb.Watch/Watch", {true, start}}};
  server.http = MakeJsonService(server.loop, server.methods, 1000);
  server.Start({.half_sent_timeout = std::chrono::milliseconds(50)});
  const std::string rest = " HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n";

  test::Socket stream(server.port);
  stream.Send("POST /v3/watch" + rest + "3\r\n{}\n\r\n");
  EXPECT_EQ(stream.ReadHead().status, 200);
  EXPECT_THAT(stream.ReadChunk(), HasSubstr("result"));

  test::Socket single(server.port);
  single.Send("POST /v3/kv/range" + rest + "1\r\n{\r\n");
  const test::HttpResponse refusal = single.ReadResponse();
  EXPECT_EQ(refusal.status, 503);
  EXPECT_THAT(refusal.body, HasSubstr("did not arrive in time"));

  stream.SendChunk("{}{");
  EXPECT_THAT(stream.ReadChunk(), HasSubstr("result"));
  EXPECT_THAT(stream.ReadChunk(), HasSubstr("did not arrive in time"));
}

}  // namespace
}  // namespace bulkhead::gateway
