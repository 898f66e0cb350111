// The server's bounds, made small, against clients that pass them.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>

#include "shared/net/grpc_wire.h"
#include "tests/support/cost.h"
#include "tests/unit/net/http2_client.h"
#include "tests/unit/net/test_methods.h"

namespace bulkhead::test {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using testing::HasSubstr;

constexpr size_t kBufferedBytesMax = 1 << 20;

std::string Outcome(Client& client, uint32_t stream) {
  Headers trailers = client.Trailers(stream);
  return trailers["grpc-status"] + " " + trailers["grpc-message"];
}

std::string Call(Client& client, uint32_t stream, const std::string& method,
                 const std::string& text = "") {
  client.Send(Open(stream, method) + WindowUpdate(stream, 1 << 20) + Data(stream, Message(text)));
  return Outcome(client, stream);
}

class NetLimitsTest : public testing::Test {
 protected:
  uint16_t Start(const net::ServerOptions& options) {
    server_.methods = methods_.Table();
    server_.methods.at("/t.T/Metadata").urgent = true;
    server_.loop.AtTurnEnd([this] {
      if (server_.server == nullptr) return;
      bytes_peak_ = std::max(bytes_peak_.load(), server_.server->ledger().bytes);
      const int messages = methods_.messages;
      turn_peak_ = std::max(turn_peak_.load(), messages - std::exchange(messages_seen_, messages));
    });
    server_.Start(options);
    return server_.port;
  }

  net::Ledger Ledger() {
    net::Ledger ledger;
    server_.Run([&] { ledger = server_.server->ledger(); });
    return ledger;
  }

  // Each sends most of a large request, on each of a few streams, and no more.
  std::deque<Client> HoldPartialRequests(int connections) {
    std::deque<Client> clients;
    for (int i = 0; i < connections; ++i) {
      Client& client = clients.emplace_back(server_.port);
      for (uint32_t stream = 1; stream < 8; stream += 2) {
        const std::string most = Message(std::string(50'000, 'p')).substr(0, 40'000);
        client.Send(Open(stream, "Echo") + Data(stream, most, /*last=*/false));
      }
      client.Sync();
    }
    return clients;
  }

  std::atomic<size_t> bytes_peak_ = 0;
  std::atomic<int> turn_peak_ = 0;  // Of messages handled in one turn.
  int messages_seen_ = 0;
  TestMethods methods_;
  TestServer server_;
};

TEST_F(NetLimitsTest, AConnectionGetsHalfOfTheStreamsThatAreLeft) {
  Start({.streams_max = 100});
  std::deque<Client> clients;
  for (const int live : {50, 75, 88, 96, 104}) {  // The last two get only the floor.
    Client& client = clients.emplace_back(server_.port);
    const int before = methods_.live;
    std::string opens;
    for (int i = 0; i <= live - before; ++i) opens += Open(2 * i + 1, "Chat");
    client.Send(opens);
    EXPECT_EQ(Outcome(client, 2 * (live - before) + 1),
              "14 bulkhead: this connection has too many open streams");
    EXPECT_EQ(methods_.live, live);
  }
  EXPECT_EQ(Call(clients.front(), 1001, "Metadata"), "0 ");
  clients.clear();
  EXPECT_TRUE(Eventually([&] { return Ledger().streams == 0; }));
}

TEST_F(NetLimitsTest, ASurplusConnectionIsToldWhyAndMayOnlyMakeUrgentCalls) {
  std::optional<Client> first(std::in_place, Start({.connections_max = 1}));
  // A surplus connection lasts only seconds, so on a slow machine it may take another try.
  EXPECT_TRUE(Eventually([&] {
    Client surplus(server_.port);
    return Call(surplus, 1, "Echo") == "14 bulkhead: the member has too many connections" &&
           Call(surplus, 3, "Metadata") == "0 ";
  }));
  EXPECT_EQ(Client(server_.port).Until(kClosed).type, kClosed);
  EXPECT_EQ(Call(*first, 1, "Echo"), "0 ");

  first.reset();
  EXPECT_TRUE(Eventually([&] {
    Client next(server_.port);
    return Call(next, 1, "Echo") == "0 ";
  }));
}

TEST_F(NetLimitsTest, PartialRequestsOfManyConnectionsStayWithinTheBound) {
  Start({.buffered_bytes_max = kBufferedBytesMax, .sweep_interval = hours(1)});
  std::deque<Client> clients = HoldPartialRequests(60);
  EXPECT_GT(bytes_peak_, kBufferedBytesMax / 2);
  EXPECT_LT(bytes_peak_, 2 * kBufferedBytesMax + 100'000);

  Client late(server_.port);
  late.Send(Open(1, "Echo") + Data(1, Message(std::string(200'000, 'p')).substr(0, 9), false));
  EXPECT_THAT(Outcome(late, 1), HasSubstr("14 bulkhead: too many bytes"));
  EXPECT_EQ(Call(late, 3, "Metadata"), "0 ");
  clients.clear();
  EXPECT_TRUE(Eventually([&] { return Ledger().bytes == 0; }));
}

TEST_F(NetLimitsTest, StalledConnectionsAreClosedToMakeRoom) {
  Client idle(Start({.buffered_bytes_max = kBufferedBytesMax, .sweep_interval = milliseconds(20)}));
  const std::deque<Client> clients = HoldPartialRequests(20);
  EXPECT_TRUE(Eventually([&] { return Ledger().bytes <= kBufferedBytesMax * 3 / 4; }));
  EXPECT_EQ(Call(idle, 1, "Echo", std::string(20'000, 'e')), "0 ");
}

TEST_F(NetLimitsTest, UnreadResponsesOfManyConnectionsStayWithinTheBound) {
  Start({.buffered_bytes_max = kBufferedBytesMax, .sweep_interval = hours(1)});
  const std::string no_window = FrameText(NGHTTP2_SETTINGS, 0, 0, std::string("\0\4\0\0\0\0", 6));
  std::deque<Client> clients;
  for (int i = 0; i < 40; ++i) {
    Client& client = clients.emplace_back(server_.port);
    client.Send(no_window);
    for (uint32_t stream = 1; stream < 20; stream += 4) {
      client.Send(Open(stream, "Pieces") + Data(stream, Message(std::string(10'000, 'r'))) +
                  Open(stream + 2, "Flood") + Data(stream + 2, Message("1000")));
    }
    ASSERT_TRUE(client.Sync());
  }
  EXPECT_GT(bytes_peak_, kBufferedBytesMax / 2);
  EXPECT_LT(bytes_peak_, 2 * kBufferedBytesMax + 100'000);
  clients.clear();
  EXPECT_TRUE(Eventually([&] { return Ledger().bytes == 0; }));
}

TEST_F(NetLimitsTest, HalfSentRequestsAreRefusedAndRestingStreamsAreNot) {
  Client client(Start({.half_sent_timeout = milliseconds(200)}));
  client.Send(Open(1, "Chat") + Data(1, Message("whole"), false) + Open(3, "Echo") +
              Open(5, "Chat") + Data(5, Message("half").substr(0, 7), false));
  for (const uint32_t stream : {3, 5}) {
    EXPECT_EQ(Outcome(client, stream),
              "14 bulkhead: the rest of the request did not arrive in time");
  }
  client.Send(Data(1, ""));
  EXPECT_EQ(Outcome(client, 1), "0 ");

  client.Send(FrameText(NGHTTP2_HEADERS, 0, 7, Open(7, "Echo").substr(9, 20)));
  EXPECT_EQ(client.Until(kClosed).type, kClosed);
}

TEST_F(NetLimitsTest, OneConnectionCausesBoundedWorkInATurnAndLosesNoCall) {
  constexpr int kCalls = 300;
  Client client(Start({.turn_work_max = 20'000}));
  std::string calls;
  std::string messages;
  for (uint32_t stream = 1; stream < 2 * kCalls; stream += 2) {
    calls += Open(stream, "Echo") + Data(stream, Message(std::to_string(stream)));
    messages += Message(std::to_string(stream));
  }
  client.Send(calls + Open(1001, "Chat") + Data(1001, messages));
  EXPECT_EQ(Outcome(client, 1001), "0 ");
  EXPECT_EQ(client.data[1001], messages);
  EXPECT_EQ(client.data[2 * kCalls - 1], Message(std::to_string(2 * kCalls - 1)));
  EXPECT_EQ(methods_.messages, 2 * kCalls);
  EXPECT_LE(turn_peak_, 80);
}

TEST_F(NetLimitsTest, GzipCountsInATurnForWhatItBecomes) {
  Client client(Start({.turn_work_max = 100'000}));
  std::string calls;
  for (uint32_t stream = 1; stream < 40; stream += 2) {
    calls += Open(stream, "Hang", {{"grpc-encoding", "gzip"}}) +
             Data(stream, GzipMessage(std::string(100'000, '\0')));
  }
  client.Send(calls);
  EXPECT_TRUE(Eventually([&] { return methods_.messages == 20; }));
  EXPECT_EQ(turn_peak_, 1);
}

TEST(NetCostTest, GzipOfManyEmptyMembersCostsInLineWithItsSize) {
  const std::string member = GzipMessage("").substr(net::kMessagePrefixBytes);
  std::string members;
  while (members.size() < 1 << 20) members += member;
  const std::string one = GzipMessage(members).substr(net::kMessagePrefixBytes);
  const auto cost = [](const std::string& packed) {
    return CpuCost([&] { EXPECT_TRUE(net::Gunzip(packed, 2 << 20).ok()); });
  };
  EXPECT_LT(cost(members), 40 * cost(one));
}

}  // namespace
}  // namespace bulkhead::test
