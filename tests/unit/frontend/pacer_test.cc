#include "daemons/frontend/backend/pacer.h"

#include <gtest/gtest.h>

#include <vector>

namespace bulkhead::frontend {
namespace {

using namespace std::chrono_literals;

struct Traffic {
  size_t connections = 0;
  size_t open_each = 1;
  Duration between_requests{};
};

class PacerTest : public testing::Test {
 protected:
  Duration DelayUnder(const Traffic& traffic, Pacer& pacer) {
    std::vector<Pacer::Connection> connections(traffic.connections);
    const TimePoint end = now_ + 3 * Pacer::kEpoch;
    for (size_t i = 0; now_ < end; ++i, now_ += traffic.between_requests) {
      pacer.OnRequest(connections[i % connections.size()], traffic.open_each, now_);
    }
    return pacer.DelayAt(now_);
  }
  Duration DelayUnder(const Traffic& traffic) { return DelayUnder(traffic, pacer_); }

  Pacer pacer_{2ms};
  TimePoint now_ = TimePoint() + 1h;
};

TEST_F(PacerTest, NeverDelaysAFewClientsHoweverQuickTheyAre) {
  EXPECT_EQ(DelayUnder({1, 1, 10us}), 0ms);
  EXPECT_EQ(DelayUnder({47, 1, 10us}), 0ms);
  EXPECT_EQ(DelayUnder({1, 47, 10us}), 0ms);
}

TEST_F(PacerTest, NeverDelaysWhenLittleWouldGather) {
  EXPECT_EQ(DelayUnder({1000, 10, 625us}), 0ms);
}

TEST_F(PacerTest, DelaysByATwelfthOfTheTimeThatAClientTakesToComeRound) {
  EXPECT_EQ(DelayUnder({120, 1, 50us}), 500us);
  EXPECT_EQ(DelayUnder({1, 120, 50us}), 500us);
  EXPECT_EQ(DelayUnder({12, 10, 100us}), 1ms);
}

TEST_F(PacerTest, KeepsToItsLimit) {
  EXPECT_EQ(DelayUnder({100, 10, 100us}), 2ms);
  Pacer off(0ms);
  EXPECT_EQ(DelayUnder({100, 10, 100us}, off), 0ms);
}

TEST_F(PacerTest, ForgetsACrowdThatHasGone) {
  ASSERT_GT(DelayUnder({100, 10, 100us}), 0ms);
  EXPECT_EQ(DelayUnder({1, 1, 100us}), 0ms);
  ASSERT_GT(DelayUnder({100, 10, 100us}), 0ms);
  EXPECT_EQ(pacer_.DelayAt(now_ + 1s), 0ms);
}

}  // namespace
}  // namespace bulkhead::frontend
