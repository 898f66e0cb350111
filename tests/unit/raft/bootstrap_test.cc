#include "daemons/raft/member/bootstrap.h"

#include <gmock/gmock.h>

#include "tests/unit/raft/surroundings.h"

namespace bulkhead::raft {
namespace {

using ::testing::HasSubstr;

std::string Outcome(const Config& config) {
  Surroundings network;
  const auto identity = Bootstrap(config, network, {}).Advance({});
  return identity ? identity->status().ToString() : "asking";
}

// After a first start that failed there is a log, so the supervisor lets these flags through.
TEST(Bootstrap, RefusesAnInitialClusterThatDoesNotHoldThisMember) {
  Config config;
  config.initial_advertise_peer_urls = {"http://a:1"};
  config.initial_cluster = {{"other", {"http://a:1"}}};
  EXPECT_THAT(Outcome(config), HasSubstr("couldn't find local name"));
  config.initial_cluster = {{config.name, {"http://a:2"}}};
  EXPECT_THAT(Outcome(config), HasSubstr("--initial-advertise-peer-urls"));
  config.initial_cluster = {{config.name, {"http://a:1"}}};
  EXPECT_EQ(Outcome(config), "OK");
}

}  // namespace
}  // namespace bulkhead::raft
