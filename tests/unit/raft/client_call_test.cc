// The dialler's gRPC client, against a server whose every byte the test writes.

#include "daemons/raft/dial/client_call.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

namespace bulkhead::raft {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using testing::HasSubstr;

enum FrameType : char { kData = 0, kHeaders = 1, kReset = 3, kSettings = 4, kGoAway = 7 };

std::string Frame(FrameType type, char flags, char stream, const std::string& payload) {
  return std::string{0, 0, static_cast<char>(payload.size()), type, flags, 0, 0, 0, stream} +
         payload;
}

const std::string kPreface = Frame(kSettings, 0, 0, "");
// Each ends its headers, and gives the status by its index in HPACK's static table.
const std::string kStatus200 = Frame(kHeaders, 4, 1, "\x88");
const std::string kStatus404 = Frame(kHeaders, 4, 1, "\x8d");

class ClientCallTest : public testing::Test {
 protected:
  // Starts a call, to which the server says `bytes` and nothing more.
  void Call(const std::string& bytes, Duration keepalive = 200s) {
    const Fd listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    ASSERT_EQ(listen(listener.get(), 1), 0);
    const Url url{.scheme = "http", .host = "127.0.0.1", .port = ntohs(address.sin_port)};
    const CallOptions options{.connect = {.timeout = 200s},
                              .keepalive_interval = keepalive,
                              .keepalive_timeout = keepalive};
    call_.emplace(loop_, resolver_, url, options, "/Service/Method", "first");
    server_.Reset();
    ASSERT_TRUE(Await([&] {
      if (!server_.valid()) server_.Reset(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      std::array<char, 1024> request{};
      return recv(server_.get(), request.data(), request.size(), MSG_DONTWAIT) > 0;
    }));
    ASSERT_EQ(send(server_.get(), bytes.data(), bytes.size(), 0), bytes.size());
  }

  bool Await(const std::function<bool()>& done) {
    Timer pace(loop_, [this] { loop_.Stop(); });
    for (const TimePoint end = Clock::now() + 60s; Clock::now() < end; loop_.Run()) {
      if (done()) return true;
      pace.StartAfter(1ms);
    }
    return false;
  }

  std::string AwaitEnd() {
    EXPECT_TRUE(Await([&] { return call_->ended(); }));
    return std::string(call_->Problem().message());
  }

  EventLoop loop_;
  net::Resolver resolver_{loop_};
  std::optional<ClientCall> call_;
  Fd server_;
};

TEST_F(ClientCallTest, JoinsAnAnswerAndEndsWhenPingsGoUnanswered) {
  Call(kPreface + kStatus200 + Frame(kData, 0, 1, "\0\0\0"s) + Frame(kData, 0, 1, "\0\2hi"s),
       500ms);
  EXPECT_THAT(AwaitEnd(), HasSubstr("does not answer pings"));
  EXPECT_EQ(call_->answer(), "hi");
}

TEST_F(ClientCallTest, HoldsAMessageBackUntilTheServerHasRoom) {
  Call(kPreface + kStatus200 + Frame(kData, 0, 1, "\0\0\0\0\0"s));
  ASSERT_TRUE(Await([&] { return call_->answer() && call_->writable(); }));
  std::string message(1 << 20, 'm');
  call_->Write(message);
  EXPECT_TRUE(message.empty());
  EXPECT_FALSE(call_->writable());
  server_.Reset();
  EXPECT_THAT(AwaitEnd(), HasSubstr("closed the connection"));
}

TEST_F(ClientCallTest, SaysWhatIsWrongWithAServer) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"SSH-2.0-OpenSSH_9.2\r\n", "does not speak HTTP/2"},
      {"\x15\x03\x03\x00\x02\x02\x46"s, "speaks TLS"},
      {kPreface + kStatus404, "HTTP status 404"},
      {kPreface + Frame(kReset, 0, 1, "\0\0\0\7"s), "REFUSED_STREAM"},
      {kPreface + Frame(kGoAway, 0, 0, std::string(8, '\0') + "too busy"), "too busy"},
      {kPreface + kStatus200 + Frame(kData, 0, 1, "\0\x7f\0\0\0"s), "too large"},
  };
  for (const auto& [bytes, cause] : cases) {
    Call(bytes);
    EXPECT_THAT(AwaitEnd(), HasSubstr(cause));
    EXPECT_FALSE(call_->answer());
  }
}

}  // namespace
}  // namespace bulkhead::raft
