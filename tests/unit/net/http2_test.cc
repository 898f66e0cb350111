// The server frame by frame, for what gRPC's own client hides or would never send.

#include <gtest/gtest.h>
#include <nghttp2/nghttp2.h>

#include <random>

#include "shared/base/check.h"
#include "shared/net/grpc_wire.h"
#include "tests/support/support.h"
#include "tests/unit/net/harness.h"
#include "tests/unit/net/http2_client.h"
#include "tests/unit/net/test_methods.h"

namespace bulkhead::test {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;

constexpr uint32_t kDefaultWindow = 65'535;

class Http2Test : public testing::Test {
 protected:
  uint16_t Start(const net::ServerOptions& options = {}) {
    server_.methods = methods_.Table();
    server_.Start(options);
    return server_.port;
  }

  TestMethods methods_;
  TestServer server_;
};

TEST_F(Http2Test, BadRequestsGetOneClearFrameAndStartNothing) {
  struct Case {
    Headers headers;
    std::string body;
    std::string outcome;
  };
  const std::string one = Message("a");
  const std::vector<Case> cases = {
      {{}, "", "200 13 cardinality violation: received no request message"},
      {{}, one + one, "200 13 cardinality violation: received multiple request messages"},
      {{}, one.substr(0, 3), "200 13 unexpected EOF"},
      {{}, one.substr(0, 5), "200 13 unexpected EOF"},
      {{}, '\2' + one.substr(1), "200 13 grpc: received unexpected payload format 2"},
      {{}, '\1' + one.substr(1), "200 13 grpc: compressed flag set with identity"},
      {{{"grpc-encoding", "br"}}, one, "200 12 grpc: Decompressor is not installed"},
      {{{"content-type", "text/html"}}, one, "415 3 invalid gRPC request content-type \"text/h"},
      {{{"content-type", "application/grpc-web"}}, one, "415 3 invalid gRPC request content-type"},
      {{{"content-type", ""}, {":method", "GET"}}, "", "415 3 invalid gRPC request content-type"},
      {{{":method", "PUT"}}, one, "405 13 Received a HEADERS frame with :method \"PUT\""},
      {{{":path", "/x"}}, one, "200 12 malformed method name: \"/x\""},
      {{{":path", ""}}, one, "200 12 malformed method name: \"\""},
      {{{"grpc-timeout", "-1S"}}, one, "400 13 malformed grpc-timeout"},
      {{{"grpc-timeout", "0n"}}, one, "200 4 context deadline exceeded"},
      {{{"x", std::string(40'000, 'x')}, {"y", std::string(40'000, 'y')}}, one, "431 8 request"},
  };
  Client client(Start());
  uint32_t stream = 1;
  for (const Case& test : cases) {
    client.Send(Open(stream, "Echo", test.headers) + Data(stream, test.body));
    Headers answer = client.Trailers(stream);
    const std::string outcome =
        answer[":status"] + " " + answer["grpc-status"] + " " + answer["grpc-message"];
    EXPECT_EQ(outcome.substr(0, test.outcome.size()), test.outcome);
    stream += 2;
  }
  EXPECT_EQ(methods_.started, 0);
}

TEST_F(Http2Test, RefusesDamagedGzipAndACutStream) {
  Client client(Start());
  client.Send(Open(1, "Chat", {{"grpc-encoding", "gzip"}}) +
              Data(1, '\1' + Message("not gzip").substr(1)));
  EXPECT_EQ(client.Trailers(1)["grpc-message"],
            "grpc: failed to decompress the received message: incorrect header check");
  client.Send(Open(3, "Chat") + Data(3, Message("whole") + Message("cut").substr(0, 6)));
  EXPECT_EQ(client.Trailers(3)["grpc-status"], "13");
  EXPECT_EQ(client.data[3], Message("whole"));
}

TEST_F(Http2Test, ReassemblesInterleavedStreamsHoweverTheyAreCut) {
  Start();
  for (const uint64_t seed : Seeds(20)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    std::map<uint32_t, std::string> sent;
    std::string bytes = Preface();
    for (uint32_t stream = 1; stream < 12; stream += 2) {
      const bool unary = random() % 2 == 0;
      bytes += Open(stream, unary ? "Echo" : "Chat");
      for (int i = unary ? 1 : 8; i > 0; --i) {
        sent[stream] += Message(std::string(random() % 300, static_cast<char>(random())));
      }
    }
    for (auto unsent = sent; !unsent.empty();) {
      const auto it = std::next(unsent.begin(), static_cast<int>(random() % unsent.size()));
      const std::string piece = it->second.substr(0, random() % 400);
      it->second.erase(0, piece.size());
      const bool last = it->second.empty() && random() % 2 == 0;
      bytes += Data(it->first, piece, last);
      if (last) unsent.erase(it);
    }
    Client client(server_.port, /*greet=*/false);
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + random() % (at < 30 ? 5 : 200);
      client.Send(bytes.substr(at, size));
      server_.Run([] {});  // So that the pieces arrive in different turns.
    }
    ASSERT_TRUE(client.Sync());
    EXPECT_EQ(client.data, sent);
  }
}

TEST_F(Http2Test, SmallWritesShareAFrame) {
  Client client(Start());
  std::string messages;
  for (int i = 0; i < 50; ++i) messages += Message("event");
  client.Send(Open(1, "Chat") + Data(1, messages, /*last=*/false));
  EXPECT_EQ(client.Until(NGHTTP2_DATA).payload, messages);
}

TEST_F(Http2Test, DeadlinesEndTheirOwnCallsOnly) {
  Client client(Start());
  client.Send(Open(1, "Hang", {{"grpc-timeout", "99999999H"}}) + Data(1, Message("")) +
              Open(3, "Hang", {{"grpc-timeout", "40m"}}) + Data(3, Message("")) +
              Open(5, "Chat", {{"grpc-timeout", "1000u"}}));
  for (int i = 0; i < 2; ++i) {
    Frame frame = client.Until(NGHTTP2_HEADERS);
    EXPECT_NE(frame.stream, 1);
    EXPECT_EQ(frame.headers["grpc-status"], "4");
    EXPECT_EQ(frame.headers["grpc-message"], "context deadline exceeded");
  }
  EXPECT_EQ(methods_.live, 1);
}

TEST_F(Http2Test, ADeadlineFreesAStreamThatIsNotRead) {
  Client client(Start());
  client.Send(Open(1, "Flood", {{"grpc-timeout", "20m"}}) + Data(1, Message("1000")));
  EXPECT_EQ(client.Until(NGHTTP2_RST_STREAM).payload, BigEndian(NGHTTP2_CANCEL));
  EXPECT_EQ(methods_.live, 0);
}

TEST_F(Http2Test, AFailureInsideAMessageResetsTheStream) {
  Client client(Start());
  uint32_t id = 1;
  for (const auto& [status, reset] : std::map<absl::StatusCode, uint32_t>{
           {absl::StatusCode::kOk, NGHTTP2_INTERNAL_ERROR},
           {absl::StatusCode::kDeadlineExceeded, NGHTTP2_CANCEL},
           {absl::StatusCode::kResourceExhausted, NGHTTP2_ENHANCE_YOUR_CALM},
           {absl::StatusCode::kUnavailable, NGHTTP2_INTERNAL_ERROR}}) {
    client.Send(Open(id, "Half") + Data(id, Message("half"), false));
    client.Until(NGHTTP2_DATA);
    client.Send(Data(id, Message(std::string(1, static_cast<char>(status))), false));
    const Frame frame = client.Next();
    ASSERT_EQ(frame.type, NGHTTP2_RST_STREAM);
    EXPECT_EQ(frame.payload, BigEndian(reset));
    id += 2;
  }
}

TEST_F(Http2Test, AStatusReplacesAMessageOfWhichNothingHasLeft) {
  Client client(Start());
  client.Send(Open(1, "Pieces") + Data(1, Message("cut")));
  EXPECT_EQ(client.Trailers(1)["grpc-status"], "13");
  EXPECT_EQ(client.data[1], "");
}

TEST_F(Http2Test, AnUnreadStreamHoldsUpNoOtherAndStaysSmall) {
  Client client(Start());
  client.Send(Open(1, "Flood") + Data(1, Message("500")));
  ASSERT_TRUE(client.Sync());
  client.Send(Open(3, "Echo") + Data(3, Message("hello")));
  EXPECT_EQ(client.Trailers(3)["grpc-status"], "0");
  EXPECT_EQ(client.data[1].size(), kDefaultWindow);
  EXPECT_LT(methods_.flooded, 50);

  client.Send(WindowUpdate(1, 1 << 30));
  EXPECT_EQ(client.Trailers(1)["grpc-status"], "0");
  EXPECT_EQ(client.data[1].size(), 500 * (TestMethods::kFloodBytes + 5));
}

TEST_F(Http2Test, BusyStreamsTakeTurns) {
  Client client(Start());
  client.Send(Open(1, "Flood") + WindowUpdate(1, 1 << 30) + Data(1, Message("5000")) +
              Open(3, "Flood") + WindowUpdate(3, 1 << 30) + Data(3, Message("100")));
  EXPECT_EQ(client.Trailers(3)["grpc-status"], "0");
  EXPECT_LT(client.data[1].size(), 2 * client.data[3].size());
}

TEST_F(Http2Test, APausedCallHoldsItsClientBack) {
  Client client(Start({.stream_window_bytes = kDefaultWindow}));
  const std::string message = Message(std::string(10'000, 'm'));
  client.Send(Open(1, "Chat") + Data(1, Message("pause"), /*last=*/false));
  for (int i = 0; i < 6; ++i) client.Send(Data(1, message, /*last=*/false));
  ASSERT_TRUE(client.Sync());
  EXPECT_EQ(methods_.messages, 1);
  EXPECT_EQ(client.granted[1], 0);

  server_.Run([&] { methods_.ResumeAll(); });
  ASSERT_TRUE(client.Sync());
  EXPECT_EQ(methods_.messages, 7);
  EXPECT_GT(client.granted[1], 6 * message.size());
}

TEST_F(Http2Test, APauseHoldsBackTheHalfClose) {
  Client client(Start());
  client.Send(Open(1, "Chat") + Data(1, Message("pause")));
  ASSERT_TRUE(client.Sync());
  EXPECT_EQ(methods_.live, 1);
  server_.Run([&] { methods_.ResumeAll(); });
  EXPECT_EQ(client.Trailers(1)["grpc-status"], "0");
}

TEST_F(Http2Test, ThousandsOfStreamsCanOpenAndBeCancelled) {
  Client client(Start());
  std::string opens;
  std::string cancels;
  for (uint32_t stream = 1; stream < 10'000; stream += 2) {
    opens += Open(stream, "Chat");
    cancels += FrameText(NGHTTP2_RST_STREAM, 0, stream, BigEndian(NGHTTP2_CANCEL));
  }
  client.Send(opens);
  ASSERT_TRUE(client.Sync());
  EXPECT_EQ(methods_.live, 5000);
  client.Send(cancels + Open(10'001, "Echo") + Data(10'001, Message("")));
  EXPECT_EQ(client.Trailers(10'001)["grpc-status"], "0");
  EXPECT_EQ(methods_.live, 0);
}

TEST_F(Http2Test, ACallCancelledBeforeItsHeadersDoesNotCostTheConnection) {
  Client client(Start());
  client.Send(FrameText(NGHTTP2_RST_STREAM, 0, 1, BigEndian(NGHTTP2_CANCEL)) + Open(3, "Echo") +
              Data(3, Message("")));
  EXPECT_EQ(client.Trailers(3)["grpc-status"], "0");
}

TEST_F(Http2Test, LosingTheConnectionDestroysHandlers) {
  {
    Client client(Start());
    client.Send(Open(1, "Chat") + Open(3, "Flood") + Data(3, Message("1000")));
    ASSERT_TRUE(Eventually([&] { return methods_.live == 2; }));
  }
  EXPECT_TRUE(Eventually([&] { return methods_.live == 0; }));
}

TEST_F(Http2Test, PingsAreWelcomeAfterTrafficAndNotWithout) {
  Client client(Start({.ping_interval_min = hours(1)}));
  for (uint32_t stream = 1; stream < 40; stream += 2) {
    client.Send(Open(stream, "Echo") + Data(stream, Message("")));
    ASSERT_EQ(client.Trailers(stream)["grpc-status"], "0");
    ASSERT_TRUE(client.Sync());
  }
  client.Send(Ping() + Ping() + Ping());
  EXPECT_EQ(client.Until(NGHTTP2_GOAWAY).payload.substr(4),
            BigEndian(NGHTTP2_ENHANCE_YOUR_CALM) + "too_many_pings");
  EXPECT_EQ(client.Next().type, kClosed);
}

TEST_F(Http2Test, PingsAtTheAllowedRateNeedNoStream) {
  Client client(Start({.ping_interval_min = milliseconds(2)}));
  for (int i = 0; i < 10; ++i) {
    std::this_thread::sleep_for(milliseconds(3));
    client.Send(Ping());
    ASSERT_EQ(client.Until(NGHTTP2_PING).flags, NGHTTP2_FLAG_ACK);
  }
}

TEST_F(Http2Test, BandwidthPingsAreAnsweredLateButAllAndInOrder) {
  const std::string payload = {2, 4, 16, 16, 9, 14, 7, 7};
  const std::string bandwidth = FrameText(NGHTTP2_PING, 0, 0, payload);
  Client client(Start());
  const auto sent = Clock::now();
  client.Send(bandwidth + bandwidth + Ping() + bandwidth);
  EXPECT_EQ(client.Until(NGHTTP2_PING).payload, payload);
  EXPECT_EQ(client.Until(NGHTTP2_PING).payload, payload);
  EXPECT_EQ(client.Until(NGHTTP2_PING).payload, "12345678");
  EXPECT_EQ(client.Until(NGHTTP2_PING).payload, payload);
  EXPECT_GE(Clock::now() - sent, milliseconds(25));
}

TEST_F(Http2Test, ASilentClientIsPingedAndThenClosed) {
  Client client(
      Start({.keepalive_interval = milliseconds(20), .keepalive_timeout = milliseconds(20)}),
      /*greet=*/false);
  client.Send(Preface());
  EXPECT_EQ(client.Until(NGHTTP2_PING).type, NGHTTP2_PING);
  EXPECT_EQ(client.Until(kClosed).type, kClosed);
}

TEST_F(Http2Test, ABrokenFrameEndsTheConnection) {
  Client client(Start());
  client.Send(Data(0, "no stream"));
  EXPECT_EQ(client.Until(NGHTTP2_GOAWAY).payload.substr(4, 4), BigEndian(NGHTTP2_PROTOCOL_ERROR));
  EXPECT_EQ(client.Next().type, kClosed);
}

TEST_F(Http2Test, DrainServesTheCallsAlreadyOnTheirWay) {
  Client client(Start());
  client.Send(Open(1, "Chat"));
  ASSERT_TRUE(client.Sync());
  std::atomic<bool> drained = false;
  server_.Run([&] {
    server_.server->Drain(hours(1), [&] { drained = true; });
    client.Send(Open(3, "Chat"));
  });
  EXPECT_EQ(client.Until(NGHTTP2_GOAWAY).payload, BigEndian(INT32_MAX) + BigEndian(0));
  client.Send(FrameText(NGHTTP2_PING, NGHTTP2_FLAG_ACK, 0, client.Until(NGHTTP2_PING).payload));
  EXPECT_EQ(client.Until(NGHTTP2_GOAWAY).payload, BigEndian(3) + BigEndian(0));
  EXPECT_FALSE(drained);

  for (const uint32_t stream : {1, 3}) {
    client.Send(Data(stream, Message("late")));
    EXPECT_EQ(client.Trailers(stream)["grpc-status"], "0");
  }
  EXPECT_EQ(client.Next().type, kClosed);
  EXPECT_TRUE(Eventually([&] { return drained.load(); }));
}

}  // namespace
}  // namespace bulkhead::test
