#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>

#include "shared/base/log.h"
#include "tests/unit/net/harness.h"

namespace bulkhead::test {
namespace {

using std::chrono::milliseconds;

constexpr std::string_view kChunkedHead =
    "POST /stream HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
constexpr size_t kFloodBytes = 32 << 20;

// /echo answers with the body and /stream with each piece of it, as it comes. /late answers from a
// timer, /flood writes kFloodBytes, and /paused reads nothing until told to.
class Handler final : public net::HttpHandler {
 public:
  Handler(EventLoop& loop, net::HttpExchange& exchange, std::atomic<int>& live)
      : exchange_(exchange),
        path_(exchange.request().path),
        live_(live),
        timer_(loop, [this] { exchange_.Respond(200, "text/plain", "late"); }) {
    ++live_;
    if (path_ == "/stream" || path_ == "/flood") exchange_.BeginResponse(200, "text/plain");
    exchange_.PauseReading(path_ == "/paused");
  }
  ~Handler() override { --live_; }

  void OnBody(std::string_view bytes) override {
    if (path_ == "/stream") return exchange_.Write(bytes);
    body_.append(bytes);
  }

  void OnBodyEnd() override {
    if (path_ == "/stream") return exchange_.EndResponse();
    if (path_ == "/late") return timer_.StartAfter(milliseconds(20));
    if (path_ == "/flood") return OnRoom();
    exchange_.Respond(200, "text/plain", body_);
  }

  void OnRoom() override {
    const std::string chunk(1 << 15, 'f');
    for (; flooded_ < kFloodBytes && exchange_.HasRoom(); flooded_ += chunk.size()) {
      exchange_.Write(chunk);
    }
    if (flooded_ == kFloodBytes) exchange_.EndResponse();
  }

 private:
  net::HttpExchange& exchange_;
  const std::string path_;
  std::atomic<int>& live_;
  Timer timer_;
  std::string body_;
  size_t flooded_ = 0;
};

class Http1Test : public testing::Test {
 protected:
  uint16_t Start(const net::ServerOptions& options = {}) {
    server_.http = [this](net::HttpExchange& exchange) -> std::unique_ptr<net::HttpHandler> {
      latest_ = &exchange;
      const net::HttpRequest& request = exchange.request();
      if (!request.path.starts_with("/now")) {
        return std::make_unique<Handler>(server_.loop, exchange, live_);
      }
      for (const std::string& value : request.Query("h")) exchange.AddHeader("X-Query", value);
      exchange.Respond(404, "text/plain", request.path);
      return nullptr;
    };
    server_.Start(options);
    return server_.port;
  }

  std::atomic<int> live_ = 0;
  net::HttpExchange* latest_ = nullptr;
  TestServer server_;
};

TEST(HttpRequestTest, DecodesQueries) {
  const net::HttpRequest request{.query = "a=1&b&a=x+y%26&a=%zz&a=%4&a=2;c&&%61=%3D="};
  EXPECT_EQ(request.Query("a"), (std::vector<std::string>{"1", "x y&", "=="}));
  EXPECT_EQ(request.Query("b"), std::vector<std::string>{""});
  EXPECT_TRUE(request.Query("c").empty());
}

TEST_F(Http1Test, AnswersPipelinedRequestsInOrder) {
  Socket client(Start());
  client.Send(HttpRequestText("GET", "/late") + HttpRequestText("POST", "/now", "skipped") +
              "\r\n" + HttpRequestText("HEAD", "/now") + HttpRequestText("POST", "/echo", "last"));
  EXPECT_EQ(client.ReadResponse().body, "late");
  EXPECT_EQ(client.ReadResponse().body, "/now");
  EXPECT_EQ(client.ReadHead().headers["content-length"], "4");
  EXPECT_EQ(client.ReadResponse().body, "last");
}

TEST_F(Http1Test, ParsesAByteAtATime) {
  Socket client(Start());
  for (const char c : std::string("POST http://a/echo HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: "
                                  "chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nT: v\r\n\r\n")) {
    client.Send({&c, 1});
    server_.Run([] {});
  }
  EXPECT_EQ(client.ReadResponse().body, "abc");
}

TEST_F(Http1Test, StreamsBothWaysAtOnce) {
  Socket client(Start());
  client.Send(kChunkedHead);
  EXPECT_EQ(client.ReadHead().headers["transfer-encoding"], "chunked");
  for (const std::string chunk : {"one", "two", ""}) {
    client.SendChunk(chunk);
    EXPECT_EQ(client.ReadChunk(), chunk);
  }
  client.Send(HttpRequestText("POST", "/echo", "still open"));
  EXPECT_EQ(client.ReadResponse().body, "still open");
}

TEST_F(Http1Test, CarriesLargeBodies) {
  Socket client(Start());
  const std::string body(10 << 20, 'b');
  client.Send(HttpRequestText("POST", "/echo", body));
  EXPECT_TRUE(client.ReadResponse().body == body);
  client.Send(HttpRequestText("GET", "/flood"));
  EXPECT_EQ(client.ReadResponse().body.size(), kFloodBytes);
}

TEST_F(Http1Test, ResumesAfterAPause) {
  Socket client(Start());
  const std::string body(4 << 20, 'b');
  const std::jthread sender([&] { client.Send(HttpRequestText("POST", "/paused", body)); });
  ASSERT_TRUE(Eventually([&] { return live_ == 1; }));
  server_.Run([&] { latest_->PauseReading(false); });
  EXPECT_TRUE(client.ReadResponse().body == body);
}

TEST_F(Http1Test, SaysContinueOnlyWhenItWantsTheBody) {
  Socket client(Start());
  const std::string rest =
      " HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
  client.Send("POST /echo" + rest);
  EXPECT_EQ(client.ReadHead().status, 100);
  client.Send("ok");
  EXPECT_EQ(client.ReadResponse().body, "ok");
  client.Send("POST /now" + rest);
  HttpResponse refusal = client.ReadResponse();
  EXPECT_EQ(refusal.status, 404);
  EXPECT_EQ(refusal.headers["connection"], "close");
}

TEST_F(Http1Test, SpeaksHttp10) {
  Socket client(Start());
  client.Send("GET /now HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_EQ(client.ReadResponse().headers["connection"], "keep-alive");
  client.Send("POST /stream HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 3\r\n\r\nabc");
  EXPECT_EQ(client.ReadHead().headers["connection"], "close");
  EXPECT_EQ(client.ReadToEnd(), "abc");
}

TEST_F(Http1Test, AnswersAClientThatHasHalfClosed) {
  Socket client(Start());
  server_.Run([&] {
    client.Send(HttpRequestText("GET", "/late") + HttpRequestText("POST", "/echo", "next"));
    client.HalfClose();
  });
  EXPECT_EQ(client.ReadResponse().body, "late");
  EXPECT_EQ(client.ReadResponse().body, "next");
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(Http1Test, ALostClientDestroysTheHandler) {
  Start();
  for (const std::string& request : {std::string(kChunkedHead), HttpRequestText("GET", "/flood")}) {
    {
      Socket client(server_.port);
      client.Send(request);
      EXPECT_EQ(client.ReadHead().status, 200);
    }
    EXPECT_TRUE(Eventually([&] { return live_ == 0; }));
  }
}

TEST_F(Http1Test, AClientThatClosesLongAfterItsRequestHasGivenUp) {
  Socket client(Start());
  client.Send(HttpRequestText("GET", "/paused"));
  ASSERT_TRUE(Eventually([&] { return live_ == 1; }));
  std::this_thread::sleep_for(milliseconds(600));
  client.HalfClose();
  EXPECT_EQ(client.ReadToEnd(), "");
  EXPECT_EQ(live_, 0);
}

TEST_F(Http1Test, KeepsTextOutOfTheHeaders) {
  Socket client(Start());
  client.Send(HttpRequestText("GET", "/now%20x?h=a%0D%0AOther:%20b"));
  HttpResponse response = client.ReadResponse();
  EXPECT_EQ(response.body, "/now x");
  EXPECT_EQ(response.headers["x-query"], "a  Other: b");
}

TEST_F(Http1Test, RefusesMalformedRequestsAndCloses) {
  const std::string post = "POST /echo HTTP/1.1\r\nHost: a\r\n";
  std::string many_headers;
  for (int i = 0; i < 20'000; ++i) many_headers += "a: b\r\n";
  std::string padded_chunks;
  for (int i = 0; i < 100; ++i) padded_chunks += "1;" + std::string(1000, 'x') + "\r\na\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x16\x03\x01 not HTTP\r\n\r\n", 400},
      {"GET /echo HTTP/1.1\r\n\r\n", 400},
      {"GET /echo HTTP/1.1\r\nHost", 400},
      {post + "Content-Length: -1\r\n\r\n", 400},
      {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
      {post + "Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n", 400},
      {post + "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", 400},
      {post + "Host: b\r\n\r\n", 400},
      {post + "Content-Length: 9\r\n\r\nshort", 400},
      {post + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400},
      {post + "Transfer-Encoding: chunked\r\n\r\n1;" + std::string(100'000, 'x'), 431},
      {post + "Transfer-Encoding: chunked\r\n\r\n" + padded_chunks + "0\r\n\r\n", 400},
      {post + "Transfer-Encoding: chunked\r\n\r\n0\r\nGET /now HTTP/1.1\r\n\r\n", 400},
      {post + "Transfer-Encoding: gzip\r\n\r\n", 501},
      {post + "Expect: more\r\n\r\n", 417},
      {post + "a: " + std::string(100'000, 'x') + "\r\n\r\n", 431},
      {post + many_headers + "\r\n", 431},
  };
  Start();
  for (const auto& [request, status] : cases) {
    SCOPED_TRACE(request.substr(0, 100));
    Socket client(server_.port);
    client.Send(request);
    client.HalfClose();
    EXPECT_EQ(client.ReadResponse().status, status);
    EXPECT_EQ(client.ReadToEnd(), "");
  }
}

TEST_F(Http1Test, ServesNothingAfterARequestWithTwoFramings) {
  Socket client(Start());
  client.Send(
      "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n"
      "2\r\nok\r\n0\r\n\r\n" +
      HttpRequestText("GET", "/now"));
  EXPECT_EQ(client.ReadResponse().body, "ok");
  EXPECT_EQ(client.ReadToEnd(), "");
}

TEST_F(Http1Test, ClosesAnUnfinishedHandshake) {
  Start({.handshake_timeout = milliseconds(10)});
  for (const char* start : {"", "PRI * HT", "GET / HTTP/1.1\r\n"}) {
    Socket client(server_.port);
    client.Send(start);
    EXPECT_EQ(client.ReadToEnd(), "");
  }
}

TEST_F(Http1Test, AnswersNotFoundWithoutAService) {
  server_.Start();
  Socket client(server_.port);
  client.Send(HttpRequestText("GET", "/"));
  EXPECT_EQ(client.ReadResponse().status, 404);
}

TEST_F(Http1Test, DrainClosesIdleConnectionsAndFinishesBusyOnes) {
  Socket idle(Start());
  idle.Send(HttpRequestText("GET", "/now"));
  EXPECT_EQ(idle.ReadResponse().status, 404);
  Socket busy(server_.port);
  busy.Send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\no");
  ASSERT_TRUE(Eventually([&] { return live_ == 1; }));

  std::atomic<bool> drained = false;
  server_.Run([&] { server_.server->Drain(std::chrono::hours(1), [&] { drained = true; }); });
  EXPECT_EQ(idle.ReadToEnd(), "");
  busy.Send("k");
  HttpResponse response = busy.ReadResponse();
  EXPECT_EQ(response.body, "ok");
  EXPECT_EQ(response.headers["connection"], "close");
  EXPECT_TRUE(Eventually([&] { return drained.load(); }));
}

TEST_F(Http1Test, ADrainedServerLeavesASharedSocketToTheOther) {
  Start();
  Fd listener = ListenOnLoopback();
  const uint16_t port = PortOf(listener);
  TestServer other;
  other.Start();
  other.Run([&] { other.server->Serve(Fd(dup(listener.get())), {}); });
  server_.Run([&] { server_.server->Serve(std::move(listener), {.http = &server_.http}); });
  other.Run([&] { other.server->Drain({}, [] {}); });
  for (int i = 0; i < 10; ++i) {
    Socket client(port);
    client.Send(HttpRequestText("GET", "/echo"));
    EXPECT_EQ(client.ReadResponse().status, 200);
  }
}

TEST_F(Http1Test, WaitsOutALackOfDescriptors) {
  std::atomic<int> warnings = 0;
  log::SetSink(log::Level::kWarn, [&](const log::Record& /*record*/) { ++warnings; });
  Start();
  Fd unconnected(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);

  Socket client(std::move(unconnected), server_.port);
  client.Send(HttpRequestText("POST", "/echo", "patient"));
  EXPECT_TRUE(Eventually([&] { return warnings > 0; }));
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_EQ(client.ReadResponse().body, "patient");
  EXPECT_EQ(warnings, 1);
  log::SetSink(log::Level::kWarn, nullptr);
}

}  // namespace
}  // namespace bulkhead::test
