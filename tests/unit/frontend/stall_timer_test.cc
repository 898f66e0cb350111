#include "daemons/frontend/request/stall_timer.h"

#include <gtest/gtest.h>

#include "tests/unit/frontend/recording_call.h"

namespace bulkhead::frontend {
namespace {

// Takes a byte between any two looks, until `stalls_at` are left.
class SlowCall : public RecordingCall {
 public:
  size_t UnsentBytes() const override { return unsent > stalls_at ? --unsent : unsent; }

  mutable size_t unsent = 100;
  size_t stalls_at = 10;
};

TEST(StallTimer, EndsACallOnlyOnceItsClientStopsReading) {
  EventLoop loop;
  SlowCall call;
  StallTimer timer(loop, call, std::chrono::milliseconds(12));
  timer.Start();
  while (!call.outcome) {
    loop.Defer([&] { loop.Stop(); });
    loop.Run();
  }
  EXPECT_TRUE(absl::IsUnavailable(*call.outcome));
  EXPECT_EQ(call.unsent, call.stalls_at);
}

}  // namespace
}  // namespace bulkhead::frontend
