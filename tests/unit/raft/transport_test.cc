// Real nodes on real loopback sockets, on one loop. Their disks sync at once.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "daemons/raft/core/log.h"
#include "daemons/raft/protocol/wire_format.h"
#include "daemons/raft/transport/dialer.h"
#include "daemons/raft/transport/peer_service.h"
#include "shared/base/log.h"
#include "shared/base/random.h"
#include "tests/support/fake_port.h"

namespace bulkhead::raft {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr ipc::Peer kWal{ipc::Component::kWal, 1};
constexpr ipc::Peer kApplier{ipc::Component::kApply, 2};
constexpr ipc::Peer kFrontEnd{ipc::Component::kApi, 3};

// A loopback port that is ours for the whole test. It refuses connections until it is listened on.
class Port {
 public:
  Port() : socket_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    socklen_t size = sizeof address_;
    EXPECT_EQ(bind(socket_.get(), address(), size), 0);
    EXPECT_EQ(getsockname(socket_.get(), address(), &size), 0);
  }

  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }
  std::string url(const std::string& host = "127.0.0.1") const {
    return "http://" + host + ":" + std::to_string(ntohs(address_.sin_port));
  }
  Fd Listen() {
    EXPECT_EQ(listen(socket_.get(), 128), 0);
    return Fd(dup(socket_.get()));
  }

 private:
  Fd socket_;
  sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

class TestMember : private Host {
 public:
  TestMember(EventLoop& loop, Config config, Port& port, net::Resolver::LookUp look_up)
      : loop_(loop),
        config_(std::move(config)),
        dialer_(loop, config_, std::move(look_up)),
        node_(config_, *this, dialer_, RandomId()),
        port_(port) {
    Listen();
    node_.OnAttach(kWal, wal_);
    node_.OnAttach(kApplier, applier_);
    node_.OnAttach(kFrontEnd, front_end_);
    Tell(kWal, ipc::LogState{});
    Tell(kApplier, ipc::StoreState{});
  }

  // Drops the connections that it has accepted.
  void Listen() {
    service_.emplace(loop_, config_, node_, [this](MemberId peer) { dialer_.Recheck(peer); });
    service_->Serve(port_.Listen());
  }

  void Propose(std::string_view payload) { Tell(kFrontEnd, ipc::Propose{1, role.term}, payload); }

  Node& node() { return node_; }

  void Turn() {
    for (; !wal_.sent.empty(); wal_.sent.pop_front()) {
      const ipc::Message message = wal_.sent.front().View();
      if (message.type != ipc::Type::kSync) continue;
      Tell(kWal, ipc::Synced{.sequence = message.As<ipc::Sync>().sequence});
    }
    node_.OnTurnEnd();
    dialer_.Flush(node_);
    for (; !applier_.sent.empty(); applier_.sent.pop_front()) {
      const ipc::Message message = applier_.sent.front().View();
      if (message.type == ipc::Type::kRole) role = message.As<ipc::Role>();
      if (message.type != ipc::Type::kEntry) continue;
      const auto entry = message.As<ipc::Entry>();
      if (entry.kind == EntryKind::kNormal && !message.payload.empty()) {
        applied.emplace_back(message.payload);
      }
      Tell(kApplier, ipc::ApplyProgress{.applied_index = entry.index});
    }
  }

  ipc::Role role{};
  std::vector<std::string> applied;
  absl::Status failure;

 private:
  template <typename T>
  void Tell(const ipc::Peer& from, const T& header, std::string_view payload = {}) {
    node_.OnMessage(from,
                    {T::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload});
  }

  TimePoint Now() const override { return loop_.now(); }
  uint64_t BulkBytesReceived(MemberId peer) const override {
    return service_->BulkBytesReceived(peer);
  }
  void HandedOver() override {}
  void Fail(const absl::Status& reason) override { failure = reason; }
  void Retire(const absl::Status& reason) override { failure = reason; }

  EventLoop& loop_;
  const Config config_;
  Dialer dialer_;
  Node node_;
  Port& port_;
  test::FakePort wal_;
  test::FakePort applier_;
  test::FakePort front_end_;
  std::optional<PeerService> service_;
};

class TransportTest : public testing::Test {
 protected:
  TransportTest() {
    // No timeout fires, however slow the machine: whatever happens, a connection caused it.
    config_.election_timeout = config_.disk_stall_timeout = 200s;
    for (size_t i = 0; i < ports_.size(); ++i) config_.initial_cluster[Name(i)] = {ports_[i].url()};
    loop_.AtTurnEnd([this] {
      for (auto& [number, member] : members_) member.Turn();
    });
    log::SetSink(log::Level::kWarn, [this](const log::Record& record) {
      logged_ += record.message;
      for (const log::Field& field : record.fields) logged_ += " " + field.value;
      logged_ += "\n";
    });
  }

  ~TransportTest() override {
    members_.clear();
    log::SetSink(log::Level::kFatal, [](const log::Record& /*record*/) {});
  }

  static std::string Name(size_t number) { return "m" + std::to_string(number); }

  TestMember& Start(size_t number) {
    config_.name = Name(number);
    config_.initial_advertise_peer_urls = config_.initial_cluster.at(config_.name);
    return members_.try_emplace(number, loop_, config_, ports_[number], look_up_).first->second;
  }

  bool Await(const std::function<bool()>& done) {
    const TimePoint end = Clock::now() + 60s;
    Timer pace(loop_, [this] { loop_.Stop(); });
    while (!done() && Clock::now() < end) {
      pace.StartAfter(1ms);
      loop_.Run();
    }
    return done();
  }

  template <typename Predicate>
  bool AwaitAll(Predicate holds) {
    return Await([&] {
      return std::all_of(members_.begin(), members_.end(),
                         [&](const auto& each) { return holds(each.second); });
    });
  }

  // Returns the leader's number.
  std::optional<size_t> AwaitLeader() {
    std::optional<size_t> leader;
    Await([&] {
      for (const auto& [number, member] : members_) {
        const uint64_t id = member.role.member_id;
        const auto follows = [&](const auto& each) { return each.second.role.leader == id; };
        if (id != 0 && std::all_of(members_.begin(), members_.end(), follows)) leader = number;
      }
      return leader.has_value();
    });
    return leader;
  }

  EventLoop loop_;
  Config config_;
  net::Resolver::LookUp look_up_ = net::LookUpHost;
  std::array<Port, 3> ports_;
  std::map<size_t, TestMember> members_;
  std::string logged_;
};

TEST_F(TransportTest, ReplicatesPastEveryWindowAndFailsOverWhenStreamsBreak) {
  for (size_t i = 0; i < 3; ++i) Start(i);
  const std::optional<size_t> leader = AwaitLeader();
  ASSERT_TRUE(leader);
  std::vector<std::string> payloads;
  for (char letter = 'a'; letter <= 't'; ++letter) {
    members_.at((*leader + 1) % 3).Propose(payloads.emplace_back(1 << 20, letter));
  }
  ASSERT_TRUE(AwaitAll([&](const TestMember& member) { return member.applied == payloads; }));

  members_.erase(*leader);
  EXPECT_TRUE(AwaitLeader());
}

TEST_F(TransportTest, TriesEveryUrlAndReconnects) {
  config_.initial_cluster = {{"m0", {ports_[0].url(), ports_[2].url()}}, {"m1", {ports_[1].url()}}};
  // URLs are tried in sorted order, so the one that is served must be the later.
  if (ports_[0].url() < ports_[2].url()) std::swap(ports_[0], ports_[2]);
  Start(0);
  Start(1);
  const std::optional<size_t> leader = AwaitLeader();
  ASSERT_TRUE(leader);
  members_.at(1 - *leader).Listen();
  members_.at(*leader).Propose("after");
  EXPECT_TRUE(AwaitAll([](const TestMember& member) { return member.applied.size() == 1; }));
}

net::Resolved Addresses(const std::vector<std::string>& texts) {
  std::vector<net::IpAddress> addresses;
  addresses.reserve(texts.size());
  for (const std::string& text : texts) addresses.push_back(*net::IpAddress::Parse(text));
  return addresses;
}

TEST_F(TransportTest, FollowsANameToItsNewAddressAndLooksItUpSeldom) {
  struct Dns {
    const std::thread::id loop_thread = std::this_thread::get_id();
    std::atomic<int> look_ups = 0;
  };
  const auto dns = std::make_shared<Dns>();
  look_up_ = [dns](const std::string& host) -> net::Resolved {
    EXPECT_NE(std::this_thread::get_id(), dns->loop_thread);
    const int earlier = dns->look_ups++;
    if (earlier == 0) return absl::NotFoundError("the name " + host + " has no address");
    return Addresses({earlier == 1 ? "127.0.0.2" : "127.0.0.1"});
  };
  config_.initial_cluster = {{"m0", {ports_[0].url()}}, {"m1", {ports_[1].url("m1.test")}}};
  const TimePoint began = Clock::now();
  Start(0);
  Start(1);
  ASSERT_TRUE(AwaitLeader());
  EXPECT_THAT(logged_, HasSubstr("m1 " + ports_[1].url("m1.test") + " the name m1.test has no"));
  EXPECT_LE(dns->look_ups, 1 + (Clock::now() - began) / 1s);
}

TEST_F(TransportTest, GetsPastAnAddressWhereSomethingElseAnswers) {
  sockaddr_in address = *reinterpret_cast<sockaddr_in*>(ports_[1].address());
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
  Fd listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  ASSERT_EQ(listen(listener.get(), 128), 0);
  const net::MethodTable no_methods;
  net::Server stranger(loop_, {});
  stranger.Serve(std::move(listener), {.grpc = &no_methods});

  look_up_ = [](const std::string& /*host*/) { return Addresses({"127.0.0.2", "127.0.0.1"}); };
  config_.initial_cluster = {{"m0", {ports_[0].url()}}, {"m1", {ports_[1].url("m1.test")}}};
  Start(0);
  Start(1);
  EXPECT_TRUE(AwaitLeader());
  EXPECT_THAT(logged_, HasSubstr("unknown service"));
}

TEST_F(TransportTest, RefusesAnotherClusterOrProtocol) {
  TestMember& ours = Start(0);
  config_.initial_cluster_token = "another";
  Start(1);
  ASSERT_TRUE(Await([&] { return logged_.find("refused a peer") != std::string::npos; }));
  EXPECT_THAT(logged_, HasSubstr("cluster ID mismatch"));
  EXPECT_EQ(ours.role.leader, 0);

  ASSERT_TRUE(Await([&] { return ours.role.cluster_id != 0; }));
  peerpb::Hello hello;
  hello.set_protocol_version(kPeerProtocolVersion + 1);
  hello.set_cluster_id(ours.role.cluster_id);
  EXPECT_THAT(std::string(ours.node().OnHello(hello).message()), HasSubstr("protocol mismatch"));
}

TEST_F(TransportTest, AFounderThatLostItsDataIsToldSo) {
  for (size_t i = 0; i < 3; ++i) Start(i);
  const std::optional<size_t> leader = AwaitLeader();
  ASSERT_TRUE(leader);
  ASSERT_TRUE(
      Await([&] { return members_.at(*leader).node().Describe().has_run_ids_size() == 2; }));
  const size_t lost = (*leader + 1) % 3;
  members_.erase(lost);
  const TestMember& again = Start(lost);
  ASSERT_TRUE(Await([&] { return !again.failure.ok(); }));
  EXPECT_THAT(std::string(again.failure.message()), HasSubstr("has already been bootstrapped"));
}

TEST_F(TransportTest, AnswersGetVersion) {
  Start(0);
  const Fd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(connect(client.get(), ports_[0].address(), sizeof(sockaddr_in)), 0);
  const std::string request = "GET /version HTTP/1.1\r\nHost: peer\r\n\r\n";
  ASSERT_EQ(write(client.get(), request.data(), request.size()), request.size());
  std::string response;
  ASSERT_TRUE(Await([&] {
    std::array<char, 512> buffer{};
    const ssize_t size = recv(client.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size > 0) response.append(buffer.data(), size);
    return response.ends_with('}');
  }));
  EXPECT_THAT(response, HasSubstr(R"({"etcdserver":"3.7.4","etcdcluster":"3.7.0")"));
}

}  // namespace
}  // namespace bulkhead::raft
