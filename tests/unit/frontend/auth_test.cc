#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/services/health_service.h"
#include "daemons/frontend/services/password_workers.h"
#include "daemons/frontend/services/services.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/etcd/log_entry.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/auth/secret.h"
#include "shared/priority/kernel.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

class CallWithToken : public net::Call {
 public:
  std::optional<std::string_view> Metadata(std::string_view key) const override {
    if (key != "token") return std::nullopt;
    return token;
  }
  net::Account* account() const override { return connection; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> /*parts*/) override {}
  void BeginMessage(size_t /*size*/) override {}
  void WritePart(std::string_view /*bytes*/) override {}
  bool HasRoom() override { return true; }
  void Finish(const absl::Status& status) override { outcome = status; }
  void PauseReading(bool /*paused*/) override {}

  std::string token = "abcdefghijklmnop.9";
  net::Account* connection = nullptr;
  std::optional<absl::Status> outcome;
};

class FrontendAuth : public testing::Test, protected Rig {
 protected:
  FrontendAuth() {
    AddKvService(methods);
    AddMaintenanceService(methods, health);
  }

  void Start(const std::string& method, const google::protobuf::MessageLite& request) {
    handler = methods.table().at("/etcdserverpb." + method).start(call);
    handler->OnMessage(request.SerializeAsString());
    Turn();
  }

  // Parses the last thing sent to `port`, which must be a T, and answers it.
  template <typename T, typename Message>
  Message Answer(const test::FakePort& port, const absl::Status& status,
                 const std::string& response = {}) {
    const test::FakePort::Sent sent = port.sent.back();
    EXPECT_EQ(sent.type, T::kType);
    Message message;
    EXPECT_TRUE(message.ParseFromString(sent.payload));
    Receive(kApplier,
            ipc::Result{.request = sent.View().As<T>().request,
                        .kind = status.ok() ? ipc::Result::kResponse : ipc::Result::kError,
                        .code = static_cast<uint32_t>(status.code())},
            status.ok() ? response : std::string(status.message()));
    Turn();
    return message;
  }

  void TurnAuthOn() {
    Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .auth = ipc::StoreStatus::Auth::kOn});
  }

  CallWithToken call;
  std::unique_ptr<net::CallHandler> handler;
};

TEST_F(FrontendAuth, RefusesAnRpcThatHasNoRequirement) {
  methods.Add("/etcdserverpb.KV/New", [](net::Call& /*call*/) {
    ADD_FAILURE();
    return nullptr;
  });
  EXPECT_EQ(methods.table().at("/etcdserverpb.KV/New").start(call), nullptr);
  EXPECT_EQ(call.outcome, errors::kPermissionDenied.status());
}

TEST_F(FrontendAuth, AsksTheClusterAboutRootEvenIfAuthSeemsOff) {
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .newest_token = 9});
  Start("Maintenance/Snapshot", pb::SnapshotRequest());
  const auto query = Answer<ipc::LinearRead, ipcpb::Query>(raft, errors::kPermissionDenied);
  EXPECT_TRUE(query.has_authorize());
  EXPECT_EQ(call.outcome, errors::kPermissionDenied.status());
  EXPECT_EQ(applier.sent.back().type, ipc::Type::kHello);
}

TEST_F(FrontendAuth, ALaggingMemberLogsNoCompactionOrAlarmOfAStranger) {
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .auth = ipc::StoreStatus::Auth::kOff});
  call.token = "none";
  const auto expect_refused = [&](const char* method,
                                  const google::protobuf::MessageLite& request) {
    raft.sent.clear();
    call.outcome.reset();
    Start(method, request);
    ASSERT_EQ(raft.sent.size(), 1) << method;
    EXPECT_TRUE((Answer<ipc::LinearRead, ipcpb::Query>(raft, errors::kUserEmpty).has_authorize()));
    EXPECT_EQ(call.outcome, errors::kUserEmpty.status());
    EXPECT_EQ(raft.sent.size(), 1);
  };
  pb::AlarmRequest alarm;
  alarm.set_action(pb::AlarmRequest::ACTIVATE);
  expect_refused("KV/Compact", pb::CompactionRequest());
  expect_refused("Maintenance/Alarm", alarm);
  expect_refused("Maintenance/Downgrade", pb::DowngradeRequest());
}

TEST_F(FrontendAuth, NamesTheCallerOfAWriteThatMetAuthTurnedOn) {
  pb::PutRequest put;
  put.set_key("k");
  Start("KV/Put", put);
  TurnAuthOn();
  using Entry = pb::InternalRaftRequest;
  EXPECT_FALSE((Answer<ipc::Propose, Entry>(raft, errors::kUserEmpty).has_caller()));
  ipcpb::AuthAnswer name;
  name.set_value("ann");
  Answer<ipc::LinearRead, ipcpb::Query>(raft, {}, name.SerializeAsString());
  const auto entry = Answer<ipc::Propose, Entry>(raft, {});
  EXPECT_EQ(entry.put().key(), "k");
  EXPECT_EQ(entry.header().username(), "ann");
  EXPECT_EQ(entry.caller().token_digest(), auth::Digest("abcdefghijklmnop"));
  EXPECT_EQ(call.outcome, absl::OkStatus());
}

TEST_F(FrontendAuth, WaitsForATokenThatThisMemberHasYetToHearOf) {
  TurnAuthOn();
  pb::RangeRequest range;
  range.set_key("k");
  range.set_serializable(true);
  Start("KV/Range", range);
  EXPECT_EQ((Answer<ipc::LinearRead, ipcpb::Query>(raft, {}).caller().token_index()), 9);
}

TEST_F(FrontendAuth, RequestsThatAwaitTheirCheckCountAgainstTheConnection) {
  TurnAuthOn();
  AddWatchService(methods, hub);
  const std::string large(100 << 10, 'x');
  pb::PutRequest put;  // To the other unary methods, its value is an unknown field.
  put.set_key("k");
  put.set_value(large);
  pb::WatchRequest watch;
  watch.mutable_create_request()->set_key(large);
  for (const auto& [method, request] : {std::pair("KV/Put", put.SerializeAsString()),
                                        {"Maintenance/Status", put.SerializeAsString()},
                                        {"Watch/Watch", watch.SerializeAsString()}}) {
    net::Ledger ledger{.bytes_max = 10 * large.size()};
    net::Account account(ledger, false);
    std::deque<CallWithToken> calls(20);
    std::vector<std::unique_ptr<net::CallHandler>> handlers;
    for (CallWithToken& each : calls) {
      each.connection = &account;
      handlers.push_back(methods.table().at(std::string("/etcdserverpb.") + method).start(each));
      handlers.back()->OnMessage(request);
    }
    EXPECT_EQ(std::ranges::count_if(calls, [](const auto& each) { return !each.outcome; }), 5)
        << method;
    EXPECT_EQ(calls.back().outcome, net::Account::OutOfMemory()) << method;
    handlers.clear();
    EXPECT_EQ(ledger.bytes, 0) << method;
  }
}

class CountingSigner : public auth::Signer {
 public:
  absl::StatusOr<std::string> Sign(std::string_view /*data*/) const override { return "good"; }
  bool Verify(std::string_view /*data*/, std::string_view signature) const override {
    ++verified;
    return signature == "good";
  }

  mutable int verified = 0;
};

TEST(ForgedTokens, CostTheLoopLittleAndOnlyTheirConnectionItsTurn) {
  Rig rig;
  const auto signer = std::make_shared<CountingSigner>();
  const auth::Jwt jwt("ES512", signer);
  Callers callers(rig.loop, rig.config, rig.member, rig.requests, {.jwt = jwt});
  net::Ledger ledger;
  net::Account flooder(ledger, false);
  net::Account other(ledger, false);
  const auto ask = [&](net::Account& account, const std::string& token) {
    CallWithToken call;
    call.connection = &account;
    call.token = token;
    Request request(rig.requests, [](const Reply& /*reply*/) {});
    return callers.Authorize(request, call, {});
  };
  // A client whose key has been replaced is told so, however many calls it has under way.
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(ask(other, "a.b.old"), absl::OkStatus());
  EXPECT_EQ(signer->verified, 1);

  for (int i = 0; i < 1000; ++i) ask(flooder, "a.b." + std::to_string(i)).IgnoreError();
  EXPECT_LE(signer->verified, Callers::kForgeriesBurst + 2);
  const std::string good = jwt.Issue("ann", 1, int64_t{1} << 40, {}).value();
  EXPECT_EQ(ask(flooder, good), Shed());
  EXPECT_EQ(ask(other, good), absl::OkStatus());
  EXPECT_EQ(ask(flooder, good), absl::OkStatus());
}

TEST(PasswordWorkers, AFloodNeitherShutsOutNorDelaysAnotherConnection) {
  EventLoop loop;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  net::Ledger ledger;
  const net::Account flooder(ledger, false);
  const net::Account other(ledger, false);
  std::promise<void> other_begun;
  const std::shared_future<void> begun = other_begun.get_future();
  // All but the flood's first few wait for the other's job, so they must not be ahead of it.
  constexpr size_t kAheadMax = 8;
  std::atomic<bool> overtaken = false;
  PasswordWorkers workers(loop);
  std::vector<PasswordWorkers::Ticket> tickets(2 * PasswordWorkers::kWaitingMax);
  for (size_t i = 0; i < tickets.size(); ++i) {
    const auto work = [&, released, begun, i] {
      released.wait();
      if (i >= kAheadMax && !overtaken &&
          begun.wait_for(std::chrono::seconds(20)) == std::future_status::timeout) {
        overtaken = true;
      }
      return std::string();
    };
    workers.Start(tickets[i], &flooder, work, [](const std::string& /*result*/) {}).IgnoreError();
  }
  PasswordWorkers::Ticket ticket;
  const absl::Status status = workers.Start(
      ticket, &other,
      [&] {
        other_begun.set_value();
        return std::string();
      },
      [&](const std::string& /*result*/) { loop.Stop(); });
  release.set_value();
  ASSERT_EQ(status, absl::OkStatus());
  loop.Run();
  EXPECT_FALSE(overtaken);
}

TEST(PasswordWorkers, RunBelowTheLoopsPriority) {
  EventLoop loop;
  PasswordWorkers workers(loop);
  PasswordWorkers::Ticket ticket;
  const int loops_nice = priority::GetNice(0);
  const auto done = [&](const std::string& nice) {
    EXPECT_GE(std::stoi(nice), std::min(loops_nice + 1, 19));
    loop.Stop();
  };
  ASSERT_TRUE(workers
                  .Start(
                      ticket, nullptr, [] { return std::to_string(priority::GetNice(0)); }, done)
                  .ok());
  loop.Run();
  EXPECT_EQ(priority::GetNice(0), loops_nice);
}

TEST(PasswordWorkers, BoundsTheQueueAndSkipsWhatNobodyAwaits) {
  EventLoop loop;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  std::atomic<size_t> runs = 0;
  PasswordWorkers workers(loop);
  const auto work = [&] {
    ++runs;
    released.wait();
    return std::string("result");
  };
  const auto unwanted = [](const std::string& /*result*/) { ADD_FAILURE(); };
  constexpr size_t kThreadsMax = 4;
  std::vector<PasswordWorkers::Ticket> tickets(PasswordWorkers::kWaitingMax + kThreadsMax + 1);
  absl::Status status;
  for (PasswordWorkers::Ticket& ticket : tickets)
    status.Update(workers.Start(ticket, nullptr, work, unwanted));
  EXPECT_EQ(status, Shed());

  tickets.clear();
  PasswordWorkers::Ticket ticket;
  status = workers.Start(ticket, nullptr, work, [&](const std::string& result) {
    EXPECT_EQ(result, "result");
    loop.Stop();
  });
  release.set_value();
  ASSERT_TRUE(status.ok());
  loop.Run();
  EXPECT_LE(runs, kThreadsMax + 1);
}

}  // namespace
}  // namespace bulkhead::frontend
