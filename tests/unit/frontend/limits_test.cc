// How connections share the member, and that no request costs more than its size suggests.

#include <gmock/gmock.h>

#include <deque>

#include "daemons/frontend/request/validation.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/errors.h"
#include "shared/gateway/json_decoder.h"
#include "shared/gateway/json_scanner.h"
#include "tests/support/cost.h"
#include "tests/support/support.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using test::CpuCost;

constexpr size_t kAloneRunning = Admission::kRunningMax.requests / 2;

class Sharing : public testing::Test, protected Rig {
 protected:
  // Returns how many were not shed.
  size_t Start(net::Account& account, size_t count, Route route = Route::kPropose,
               Urgency urgency = Urgency::kOrdinary, size_t bytes = 0) {
    size_t started = 0;
    for (size_t i = 0; i < count; ++i) {
      Request& request = requests_.emplace_back(
          requests, [this](const Reply& reply) { last_ = reply.status; }, &account, urgency);
      last_ = request.Start(route, std::string(bytes, 'x'));
      started += last_.ok() ? 1 : 0;
    }
    return started;
  }

  size_t TakeSent() {
    Turn();
    return std::exchange(raft.sent, {}).size();
  }

  net::Ledger ledger_;
  net::Account flooder_{ledger_, false};
  net::Account other_{ledger_, false};
  std::deque<Request> requests_;
  absl::Status last_;
};

TEST_F(Sharing, AFloodWaitsForItselfAndIsShedAtHalfTheBound) {
  EXPECT_EQ(Start(flooder_, Admission::kRequestsMax / 2 + 5), Admission::kRequestsMax / 2);
  EXPECT_TRUE(absl::IsDeadlineExceeded(last_));
  EXPECT_EQ(Start(flooder_, 1, Route::kLinearRead), 0);
  EXPECT_TRUE(absl::IsUnavailable(last_));
  EXPECT_EQ(TakeSent(), kAloneRunning);

  Receive(kApplier, ipc::Result{.request = 1}, "done");
  EXPECT_EQ(TakeSent(), 1);
  EXPECT_EQ(Start(other_, 100), 100);
  EXPECT_EQ(TakeSent(), 100);
  EXPECT_EQ(Start(flooder_, 1, Route::kLeaderCall, Urgency::kUrgent), 1);
  EXPECT_EQ(TakeSent(), 1);
}

TEST_F(Sharing, LargeRequestsArePacedByTheirBytes) {
  EXPECT_EQ(Start(flooder_, 40, Route::kPropose, Urgency::kOrdinary, 1 << 20), 40);
  EXPECT_EQ(TakeSent(), 16);
}

TEST_F(Sharing, AThousandClientsNeverWaitHoweverTheyAreConnected) {
  Start(other_, 1000, Route::kPropose, Urgency::kOrdinary, 300);
  EXPECT_EQ(raft.sent.size(), 1000);
  requests_.clear();
  std::deque<net::Account> accounts;
  for (int i = 0; i < 100; ++i) Start(accounts.emplace_back(ledger_, false), 10);
  EXPECT_EQ(raft.sent.size(), 2000);
  requests_.clear();
}

TEST_F(Sharing, UrgentRequestsPassAFullRing) {
  raft.backlog = 1 << 20;
  Start(flooder_, 10, Route::kLinearRead);
  Start(other_, 1, Route::kLinearRead, Urgency::kUrgent);
  ASSERT_EQ(raft.sent.size(), 1);
  EXPECT_EQ(raft.sent[0].View().As<ipc::LinearRead>().urgent, 1);
}

// A ring that each large request fills.
class SmallRing : public test::FakePort {
 public:
  size_t Backlog() const override {
    return std::ranges::count_if(sent, [](const Sent& each) { return each.payload.size() > 1000; });
  }
};

TEST_F(Sharing, AQuietClientDoesNotWaitBehindLargeWritesNorTheyBehindIt) {
  SmallRing ring;
  links.raft = &ring;
  net::Account reader(ledger_, false);
  Start(flooder_, 10, Route::kPropose, Urgency::kOrdinary, 1 << 20);
  Start(other_, 1);
  Start(reader, 2, Route::kLinearRead);
  std::vector<size_t> sizes;
  for (int turns = 0; turns < 3; ++turns) {
    for (const auto& sent : std::exchange(ring.sent, {}))
      sizes.push_back(sent.payload.size() >> 20);
    Turn();
  }
  EXPECT_THAT(sizes, testing::ElementsAre(1, 1, 0, 0, 0, 1));
  requests_.clear();
}

// No turn passes here, and so no time.
TEST_F(Sharing, AbandoningRequestsIsNoWayAroundTheShare) {
  for (int i = 0; i < 20'000; ++i) {
    Start(flooder_, 1);
    requests_.clear();
  }
  EXPECT_EQ(raft.sent.size(), Admission::kAbandonDebtMax / Admission::kAbandonCost + 1);
  EXPECT_EQ(Start(other_, 1), 1);
}

TEST_F(Sharing, RaftsRefusalBecomesOneThatClientsRetry) {
  Start(other_, 1, Route::kLinearRead);
  Receive(kRaft, ipc::Result{1, ipc::Result::kError, 2}, errors::kTooManyRequests.text);
  EXPECT_EQ(last_, Shed());
}

// `depth` transactions, each inside the last, around `width` squared puts and as many deletes.
pb::TxnRequest Nested(int depth, int width) {
  pb::TxnRequest request;
  pb::TxnRequest* txn = &request;
  for (int i = 0; i < depth; ++i) {
    txn->add_success()->mutable_request_put()->set_key("level" + std::to_string(i));
    txn = txn->add_success()->mutable_request_txn();
  }
  for (int i = 0; i < width; ++i) {
    pb::TxnRequest& inner = *txn->add_success()->mutable_request_txn();
    for (int key = i * width; key < (i + 1) * width; ++key) {
      inner.add_success()->mutable_request_put()->set_key("p" + std::to_string(key));
      inner.add_failure()->mutable_request_delete_range()->set_key("d" + std::to_string(key));
    }
  }
  return request;
}

TEST(TxnLimits, TheOperationsOfAllLevelsAreBoundedTogether) {
  pb::TxnRequest txn;
  for (int i = 0; i < 40; ++i) *txn.add_success()->mutable_request_txn() = Nested(0, 0);
  for (pb::RequestOp& middle : *txn.mutable_success()) {
    for (int i = 0; i < 20; ++i) {
      pb::TxnRequest& inner = *middle.mutable_request_txn()->add_success()->mutable_request_txn();
      for (int j = 0; j < 20; ++j) inner.add_compare()->set_key("k");
    }
  }
  EXPECT_EQ(Validate(txn, 128), errors::kTooManyOps.status());  // 16,840 in all.
  EXPECT_OK(Validate(txn, 132));
}

TEST(TxnLimits, CheckingForDuplicatesCostsNoMoreForDepthOrInProportionToWidth) {
  const auto cost = [](int depth, int width) {
    const pb::TxnRequest txn = Nested(depth, width);
    return CpuCost([&] { EXPECT_OK(Validate(txn, 1000)); });
  };
  const Duration flat = cost(0, 48);
  EXPECT_LT(cost(200, 48), 10 * flat);
  EXPECT_LT(flat, 6 * 36 * cost(0, 8));
}

TEST(JsonLimits, ReadingCostsInProportionToTheText) {
  const auto cost = [](int ops) {
    std::string json = R"({"success":[{})";
    for (int i = 0; i < ops; ++i) json += R"(,{"x":[[1e3]],"request_put":{"key":"\u0059Q=="}})";
    json += "]}";
    return CpuCost([&] {
      gateway::JsonScanner scanner;
      for (size_t at = 0; at < json.size(); at += 100)
        ASSERT_OK(scanner.Scan(json.substr(at, 100)));
      EXPECT_OK(gateway::JsonToWire(json, pb::TxnRequest()));
    });
  };
  EXPECT_LT(cost(3200), 6 * 64 * cost(50));
}

// A stream of watchers whose responses are counted.
class Watchers : private Rig, private net::Call {
 public:
  Watchers() : stream_(context, hub, *this) {}

  // Sends `count` requests, each filled in by `fill(request, number from 1)`.
  template <typename Fill>
  void Send(int count, Fill fill) {
    const int before = responses_;
    for (int i = 1; i <= count; ++i) {
      pb::WatchRequest request;
      fill(request, i);
      stream_.OnMessage(request.SerializeAsString());
    }
    Turn();
    Receive(kApplier, ipc::WatchMark{applier.sent.back().View().As<ipc::WatchSync>().token, 1});
    EXPECT_EQ(responses_, before + count);
  }

  void Create(int count) {
    Send(count, [](pb::WatchRequest& request, int id) {
      request.mutable_create_request()->set_watch_id(id);
      request.mutable_create_request()->set_key(id % 2 == 0 ? "a" : "a" + std::to_string(id));
      if (id % 3 == 0) request.mutable_create_request()->set_range_end("b");
    });
  }

 private:
  std::optional<std::string_view> Metadata(std::string_view /*key*/) const override { return {}; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> /*parts*/) override { ++responses_; }
  void BeginMessage(size_t /*size*/) override { FAIL(); }
  void WritePart(std::string_view /*bytes*/) override { FAIL(); }
  bool HasRoom() override { return true; }
  void Finish(const absl::Status& status) override { FAIL() << status; }
  void PauseReading(bool /*paused*/) override {}

  int responses_ = 0;
  WatchStream stream_;
};

TEST(WatchLimits, CreatingAskingForProgressAndCancellingCostInProportionToTheirNumber) {
  const auto cost = [](int count) {
    return CpuCost([count] {
      Watchers watchers;
      watchers.Create(count);
      watchers.Send(count, [](pb::WatchRequest& r, int /*id*/) { r.mutable_progress_request(); });
      watchers.Send(
          count, [](pb::WatchRequest& r, int id) { r.mutable_cancel_request()->set_watch_id(id); });
    });
  };
  EXPECT_LT(cost(6400), 6 * 64 * cost(100));
}

}  // namespace
}  // namespace bulkhead::frontend
