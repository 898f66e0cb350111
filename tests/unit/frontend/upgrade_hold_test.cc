#include "daemons/frontend/backend/upgrade_hold.h"

#include <gmock/gmock.h>

#include <deque>

#include "tests/support/support.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

using ipc::Component;

class UpgradeHoldTest : public testing::Test, protected Rig {
 protected:
  // Returns its id.
  uint64_t Start(Route route) {
    Request& request = requests_.emplace_back(
        requests, [this](const Reply& reply) { failures_ += reply.status.ok() ? 0 : 1; });
    EXPECT_TRUE(request.Start(route, 1, "").ok());
    return requests.last_request();
  }

  UpgradeHold::Done Done() {
    done_ = false;
    return [this] { done_ = true; };
  }

  void AwaitDone() {
    while (!done_) Turn();
  }

  UpgradeHold upgrade_hold_{loop, member, requests};
  std::deque<Request> requests_;
  int failures_ = 0;
  bool done_ = false;
};

TEST_F(UpgradeHoldTest, WaitsForAWriteThatIsSentAndHoldsTheNext) {
  const uint64_t first = Start(Route::kPropose);
  upgrade_hold_.Hold(Component::kRaft, Done());
  Start(Route::kPropose);
  Turn();
  EXPECT_FALSE(done_);
  EXPECT_EQ(raft.sent.size(), 1U);
  Receive(kApplier, ipc::Result{first});
  AwaitDone();
  EXPECT_EQ(raft.sent.size(), 1U);
  upgrade_hold_.Release();
  Turn();
  EXPECT_EQ(raft.sent.size(), 2U);
  EXPECT_EQ(failures_, 0);
}

TEST_F(UpgradeHoldTest, HoldsReadsOnlyForTheApplier) {
  applier.sent.clear();
  upgrade_hold_.Hold(Component::kRaft, Done());
  Receive(kApplier, ipc::Result{Start(Route::kLocalQuery)});
  EXPECT_EQ(applier.sent.size(), 1U);
  upgrade_hold_.Hold(Component::kApply, Done());
  EXPECT_TRUE(done_);
  Start(Route::kLocalQuery);
  Start(Route::kLinearRead);
  Turn();
  EXPECT_EQ(applier.sent.size(), 1U);
  EXPECT_TRUE(raft.sent.empty());
}

TEST_F(UpgradeHoldTest, WaitsForALongAnswerWithoutHoldingWrites) {
  const uint64_t range = Start(Route::kLinearRead);
  const ipc::Result part{.request = range, .kind = ipc::Result::kPart, .size = 2};
  Receive(kApplier, part, "a");
  upgrade_hold_.Prepare(Component::kApply, Done());
  Start(Route::kPropose);
  Turn();
  EXPECT_FALSE(done_);
  EXPECT_EQ(raft.sent.size(), 2U);
  Receive(kApplier, part, "b");
  AwaitDone();
}

}  // namespace
}  // namespace bulkhead::frontend
