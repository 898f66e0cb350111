#include <gmock/gmock.h>

#include <atomic>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "daemons/frontend/callers.h"
#include "daemons/frontend/methods.h"
#include "daemons/frontend/password_workers.h"
#include "daemons/frontend/services.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/auth/secret.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

class CallWithToken : public net::Call {
 public:
  std::optional<std::string_view> Metadata(std::string_view key) const override {
    if (key != "token") return std::nullopt;
    return "abcdefghijklmnop.9";
  }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> /*parts*/) override {}
  void BeginMessage(size_t /*size*/) override {}
  void WritePart(std::string_view /*bytes*/) override {}
  bool HasRoom() override { return true; }
  void Finish(const absl::Status& status) override { outcome = status; }
  void PauseReading(bool /*paused*/) override {}

  std::optional<absl::Status> outcome;
};

class FrontendAuth : public testing::Test, protected Rig {
 protected:
  FrontendAuth() { AddKvService(methods); }

  void Start(const std::string& method, const google::protobuf::MessageLite& request) {
    handler = methods.table().at("/etcdserverpb.KV/" + method).start(call);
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

  Callers callers{backend, {.simple = true}};
  Methods methods{backend};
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

TEST_F(FrontendAuth, AsksTheApplierAboutRootEvenIfAuthSeemsOff) {
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .newest_token = 9});
  Start("Compact", pb::CompactionRequest());
  const auto query = Answer<ipc::LocalQuery, ipcpb::Query>(applier, errors::kPermissionDenied);
  EXPECT_TRUE(query.has_authorize());
  EXPECT_EQ(call.outcome, errors::kPermissionDenied.status());
  EXPECT_TRUE(raft.sent.empty());
}

TEST_F(FrontendAuth, NamesTheCallerOfAWriteThatMetAuthTurnedOn) {
  pb::PutRequest put;
  put.set_key("k");
  Start("Put", put);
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
  Start("Range", range);
  EXPECT_EQ((Answer<ipc::LinearRead, ipcpb::Query>(raft, {}).caller().token_index()), 9);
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
    status.Update(workers.Start(ticket, work, unwanted));
  EXPECT_EQ(status, Shed());

  tickets.clear();
  PasswordWorkers::Ticket ticket;
  status = workers.Start(ticket, work, [&](const std::string& result) {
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
