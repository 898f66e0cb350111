#include "shared/gateway/gateway.h"

#include <gtest/gtest.h>

#include <atomic>
#include <nlohmann/json.hpp>
#include <set>

#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "tests/unit/net/harness.h"

namespace bulkhead::test {
namespace {

constexpr size_t kMessageBytesMax = 1000;
constexpr size_t kValueBytes = 30'000;
constexpr const char* kRange = "/v3/kv/range";
constexpr const char* kKeepAlive = "/v3/lease/keepalive";

struct Shared {
  std::atomic<int> live = 0;
  std::atomic<int> messages = 0;
  net::Call* latest = nullptr;
};

class Counted : public net::CallHandler {
 public:
  Counted(net::Call& call, Shared& shared) : call_(call), shared_(shared) {
    shared_.latest = &call;
    ++shared_.live;
  }
  ~Counted() override { --shared_.live; }

 protected:
  net::Call& call_;
  Shared& shared_;
};

// `revision` is a code to fail with, and `limit` a number of large values to send first. With
// neither, the answer is the metadata that `key` names.
class Range final : public Counted {
 public:
  using Counted::Counted;

  void OnMessage(std::string_view message) override {
    ++shared_.messages;
    ASSERT_TRUE(request_.ParseFromString(std::string(message)));
    etcdserverpb::RangeResponse response;
    if (request_.limit() > 0) {
      response.add_kvs()->set_value(std::string(kValueBytes, 'v'));
      element_ = response.SerializeAsString();
      call_.BeginMessage(element_.size() * request_.limit());
    } else {
      if (const auto value = call_.Metadata(request_.key())) {
        response.add_kvs()->set_value(std::string(*value));
      }
      call_.Write({response.SerializeAsString()});
    }
    OnRoom();
  }

  void OnRoom() override {
    for (; written_ < request_.limit(); ++written_) {
      if (!call_.HasRoom()) return;
      call_.WritePart(element_);
    }
    call_.Finish({static_cast<absl::StatusCode>(request_.revision()), "a \"reason\""});
  }

 private:
  etcdserverpb::RangeRequest request_;
  std::string element_;
  int64_t written_ = 0;
};

// Answers with each ID. A negative one is a code to fail with, 99 pauses, and 100 stays open.
class KeepAlive final : public Counted {
 public:
  using Counted::Counted;

  void OnMessage(std::string_view message) override {
    ++shared_.messages;
    etcdserverpb::LeaseKeepAliveRequest request;
    ASSERT_TRUE(request.ParseFromString(std::string(message)));
    if (request.id() < 0) return call_.Finish({static_cast<absl::StatusCode>(-request.id()), "no"});
    etcdserverpb::LeaseKeepAliveResponse response;
    response.set_id(request.id());
    call_.Write({response.SerializeAsString()});
    call_.PauseReading(request.id() == 99);
    stay_open_ = request.id() == 100;
  }

  void OnHalfClose() override {
    if (!stay_open_) call_.Finish({});
  }

 private:
  bool stay_open_ = false;
};

std::string Line(int id) { return R"({"result":{"ID":")" + std::to_string(id) + "\"}}\n"; }

std::string ErrorLine(int code, const std::string& message, int status) {
  return R"({"error":{"code":)" + std::to_string(code) + R"(,"message":")" + message +
         R"(","grpc_code":)" + std::to_string(code) + R"(,"http_code":)" + std::to_string(status) +
         "}}\n";
}

std::string Message(const HttpResponse& response) {
  return nlohmann::json::parse(response.body).at("message");
}

// Short frames only, with a mask of zeros.
class WebSocket : public Socket {
 public:
  WebSocket(uint16_t port, const std::string& path, const std::string& headers = "")
      : Socket(port) {
    Send(HttpRequestText("GET", path, "",
                         "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
                         "Sec-WebSocket-Version: 13\r\n"
                         "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n" +
                             headers));
    head = ReadHead();
  }

  void SendFrame(char first, const std::string& payload) {
    Send(std::string{first, static_cast<char>(0x80 | payload.size()), 0, 0, 0, 0} + payload);
  }
  void SendText(const std::string& text) { SendFrame('\x81', text); }

  // The frame's first byte, then its payload.
  std::string ReadFrame() {
    const std::string start = Read(2);
    return start.size() < 2 ? "" : start[0] + Read(start[1]);
  }

  HttpResponse head;
};

std::string Text(const std::string& line) { return '\x81' + line.substr(0, line.find('\n')); }

class GatewayTest : public testing::Test {
 protected:
  template <typename Handler>
  void Add(const std::string& path, bool request_stream) {
    server_.methods[path] = {request_stream, [this](net::Call& call) {
                               return std::make_unique<Handler>(call, shared_);
                             }};
  }

  uint16_t Start(std::vector<std::string> cors = {"*"}, std::vector<std::string> hosts = {"*"}) {
    Add<Range>("/etcdserverpb.KV/Range", false);
    Add<KeepAlive>("/etcdserverpb.Lease/LeaseKeepAlive", true);
    Add<Range>("/not.InThe/Descriptors", false);
    for (const char* path : {"/etcdserverpb.Lease/LeaseRevoke", "/v3electionpb.Election/Observe",
                             "/v3lockpb.Lock/Lock", "/etcdserverpb.Auth/AuthEnable"}) {
      server_.methods[path].start = [](net::Call& call) {
        call.Finish(absl::PermissionDeniedError("no"));
        return nullptr;
      };
    }
    server_.http = gateway::WithAccessControl(
        {std::move(cors), std::move(hosts)},
        gateway::MakeJsonService(server_.loop, server_.methods, kMessageBytesMax));
    server_.Start();
    return server_.port;
  }

  HttpResponse Request(const std::string& method, const std::string& path,
                       const std::string& body = "", const std::string& headers = "") {
    if (server_.port == 0) Start();
    Socket client(server_.port);
    client.Send(HttpRequestText(method, path, body, headers));
    return client.ReadResponse();
  }

  HttpResponse Post(const std::string& path, const std::string& body = "",
                    const std::string& headers = "") {
    return Request("POST", path, body, headers);
  }

  Shared shared_;
  TestServer server_;
};

TEST_F(GatewayTest, FindsRoutesInTheDescriptors) {
  HttpResponse response = Post(kRange);
  EXPECT_EQ(response.status, 200);
  EXPECT_EQ(response.body, "{}");
  EXPECT_EQ(response.headers["content-type"], "application/json");
  EXPECT_EQ(Post("/v3beta/kv/range?x=1", "{} trailing").body, "{}");
  for (const char* path :
       {"/v3/lease/revoke", "/v3/kv/lease/revoke", "/v3/lock/lock", "/v3/auth/enable"}) {
    EXPECT_EQ(Post(path).status, 403) << path;
  }
}

TEST_F(GatewayTest, AnswersOtherPathsAndMethods) {
  EXPECT_EQ(Post("/v3/kv/range/").body, R"({"code":5,"message":"Not Found","error":"Not Found"})");
  EXPECT_EQ(Post("/v3/kv/put").status, 404);
  EXPECT_EQ(Post("/v2/keys").body, "404 page not found\n");
  EXPECT_EQ(Post("//v3/kv//range").headers["location"], kRange);
  EXPECT_EQ(Request("GET", kRange).status, 501);
}

TEST_F(GatewayTest, MapsEveryCodeToAStatus) {
  int code = 1;
  for (const int status :
       {499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401}) {
    const std::string number = std::to_string(code++);
    const HttpResponse response = Post(kRange, R"({"revision":)" + number + "}");
    EXPECT_EQ(response.status, status);
    EXPECT_EQ(response.body,
              R"({"code":)" + number + R"(,"message":"a \"reason\"","error":"a \"reason\""})");
  }
}

TEST_F(GatewayTest, BadRequestsNeverReachTheMethod) {
  EXPECT_EQ(Message(Post(kRange, "{")), "unexpected EOF");
  EXPECT_EQ(Message(Post(kRange, "1")), "proto: syntax error (line 1:1): unexpected token 1");
  EXPECT_EQ(Post("/v3/election/observe", "x").status, 400);
  EXPECT_EQ(Message(Post(kRange, "", "Grpc-Timeout: x\r\n")), "invalid grpc-timeout: x");
  EXPECT_EQ(Post(kRange, "", "Grpc-Timeout: 1n\r\n").status, 504);
  EXPECT_EQ(Message(Post(kRange, R"({"key":")" + std::string(2000, 'A') + "\"}")),
            "grpc: received message larger than max (1503 vs. 1000)");
  EXPECT_EQ(Post(kRange, R"({"unknown":")" + std::string(100'000, 'A')).status, 429);
  EXPECT_EQ(shared_.messages, 0);
}

TEST_F(GatewayTest, TurnsHeadersIntoMetadata) {
  const std::string found = R"({"kvs":[{"value":"YWJj"}]})";
  EXPECT_EQ(Post(kRange, R"({"key":"YXV0aG9yaXphdGlvbg=="})", "Authorization: abc\r\n").body,
            found);
  const std::string token = R"({"key":"dG9rZW4="})";
  EXPECT_EQ(Post(kRange, token, "Grpc-Metadata-Token: abc\r\n").body, found);
  EXPECT_EQ(Post(kRange, token, "Token: abc\r\n").body, "{}");
  EXPECT_NE(Post(kRange, R"({"key":"Z3JwY2dhdGV3YXktYWNjZXB0"})").body, "{}");
}

TEST_F(GatewayTest, SendsAHugeResponseAsItIsWritten) {
  HttpResponse response = Post(kRange, R"({"limit":150})");
  EXPECT_EQ(response.headers["transfer-encoding"], "chunked");
  EXPECT_EQ(nlohmann::json::parse(response.body).at("kvs").size(), 150);
  EXPECT_FALSE(Post(kRange, R"({"limit":150,"revision":14})").complete);
  EXPECT_EQ(Post(kRange, R"({"limit":100,"revision":14})").status, 503);
}

TEST_F(GatewayTest, StreamsAnswerEachRequestAndEnd) {
  EXPECT_EQ(Post(kKeepAlive, "{\"ID\":1}{\"ID\":2}\n").body, Line(1) + Line(2));
  EXPECT_EQ(Post(kKeepAlive, R"({"ID":1}x{"ID":2})").body, Line(1));
  const HttpResponse empty = Post(kKeepAlive);
  EXPECT_EQ(empty.status, 200);
  EXPECT_EQ(empty.body, "");
}

TEST_F(GatewayTest, AStreamErrorIsTheLastLineAndSetsTheStatusIfFirst) {
  const HttpResponse late = Post(kKeepAlive, R"({"ID":1}{"ID":-14})");
  EXPECT_EQ(late.status, 200);
  EXPECT_EQ(late.body, Line(1) + ErrorLine(14, "no", 503));
  const HttpResponse first = Post("/v3/election/observe");
  EXPECT_EQ(first.status, 403);
  EXPECT_EQ(first.body, ErrorLine(7, "no", 403));
  EXPECT_TRUE(Post(kKeepAlive, R"({"ID":100})", "Grpc-Timeout: 20m\r\n")
                  .body.ends_with(ErrorLine(4, "context deadline exceeded", 504)));
}

TEST_F(GatewayTest, StreamsRunBothWaysAndCanPause) {
  Socket client(Start());
  client.Send("POST /v3/lease/keepalive HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
  client.SendChunk(R"({"ID")");
  client.SendChunk(R"(:99}{"ID":2})");
  client.SendChunk("");
  EXPECT_EQ(client.ReadHead().status, 200);
  EXPECT_EQ(client.ReadChunk(), Line(99));
  EXPECT_EQ(shared_.messages, 1);
  server_.Run([&] { shared_.latest->PauseReading(false); });
  EXPECT_EQ(client.ReadChunk(), Line(2));
  EXPECT_EQ(client.ReadChunk(), "");
}

TEST_F(GatewayTest, AStreamOutlivesItsBodyUntilADrain) {
  Socket client(Start());
  client.Send(HttpRequestText("POST", kKeepAlive, R"({"ID":100})"));
  EXPECT_EQ(client.ReadHead().status, 200);
  EXPECT_EQ(client.ReadChunk(), Line(100));
  server_.Run([&] { server_.server->Drain({}, [] {}); });
  EXPECT_EQ(client.ReadChunk(), ErrorLine(14, "the server is shutting down", 503));
  EXPECT_TRUE(Eventually([&] { return shared_.live == 0; }));
}

TEST_F(GatewayTest, WebSocketCarriesAStream) {
  WebSocket client(Start(), kKeepAlive);
  EXPECT_EQ(client.head.status, 101);
  EXPECT_EQ(client.head.headers["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
  client.SendFrame('\x01', R"({"ID")");
  client.SendFrame('\x89', "ping");
  client.SendFrame('\x80', ":1}");
  std::set<std::string> frames = {client.ReadFrame(), client.ReadFrame()};
  EXPECT_EQ(frames, (std::set<std::string>{"\x8aping", Text(Line(1))}));
  client.SendText(R"({"ID":-5})");
  EXPECT_EQ(client.ReadFrame(), Text(ErrorLine(5, "no", 404)));
  EXPECT_EQ(client.ReadFrame(), "\x88\x03\xe8");
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(GatewayTest, WebSocketTakesATokenFromTheProtocolOrACookie) {
  Start();
  for (const char* header :
       {"Sec-WebSocket-Protocol: Bearer, abc\r\n", "Cookie: a=b; token=abc\r\n"}) {
    WebSocket client(server_.port, kRange, header);
    EXPECT_EQ(client.head.headers["sec-websocket-protocol"], header[0] == 'S' ? "Bearer" : "");
    client.SendText(R"({"key":"YXV0aG9yaXphdGlvbg=="})");
    EXPECT_EQ(client.ReadFrame(), Text(R"({"kvs":[{"value":"QmVhcmVyIGFiYw=="}]})"));
  }
}

TEST_F(GatewayTest, WebSocketClosesCancelTheCall) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {std::string("\x88\x82\0\0\0\0\x03\xe8", 8), "\x88\x03\xe8"},           // A close.
      {"\x81\x01x", "\x88\x03\xea"},                                          // No mask.
      {std::string("\x81\xff\0\0\0\1\0\0\0\0\0\0\0\0x", 15), "\x88\x03\xf1"}  // 4 GiB.
  };
  Start();
  for (const auto& [frame, answer] : cases) {
    WebSocket client(server_.port, kKeepAlive);
    EXPECT_EQ(shared_.live, 1);
    client.Send(frame);
    EXPECT_EQ(client.ReadFrame(), answer);
    EXPECT_EQ(shared_.live, 0);
  }
}

TEST_F(GatewayTest, WebSocketRefusals) {
  const std::string upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
  EXPECT_EQ(Request("GET", kKeepAlive, "", upgrade).status, 400);
  EXPECT_EQ(Post(kKeepAlive, "", upgrade).status, 405);
  EXPECT_EQ(WebSocket(server_.port, "/v3/nope").ReadFrame(),
            Text(R"({"code":5,"message":"Not Found","error":"Not Found"})"));
}

TEST_F(GatewayTest, AllowsAnyOriginByDefault) {
  HttpResponse response = Request("OPTIONS", "/anything");
  EXPECT_EQ(response.status, 200);
  EXPECT_EQ(response.headers["access-control-allow-origin"], "*");
  EXPECT_EQ(response.headers["access-control-allow-methods"], "POST, GET, OPTIONS, PUT, DELETE");
  EXPECT_EQ(response.headers["access-control-allow-headers"],
            "accept, content-type, authorization");
}

TEST_F(GatewayTest, ChecksOriginsAndHostsAgainstTheirLists) {
  Start({"http://a.example:80"}, {"localhost", "::1"});
  const std::string allow = "access-control-allow-origin";
  EXPECT_EQ(Post(kRange, "", "Origin: http://a.example:80\r\n").headers[allow],
            "http://a.example:80");
  EXPECT_FALSE(Post(kRange, "", "Origin: http://b.example:80\r\n").headers.contains(allow));
  EXPECT_EQ(Post(kRange, "", "Host: localhost:1\r\n").status, 200);
  EXPECT_EQ(Post(kRange, "", "Host: [::1]:1\r\n").status, 200);
  const int served = shared_.messages;
  EXPECT_EQ(Post(kRange, "", "Host: localhost.example\r\n").status, 421);
  EXPECT_EQ(shared_.messages, served);
}

}  // namespace
}  // namespace bulkhead::test
