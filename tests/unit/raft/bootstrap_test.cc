#include "daemons/raft/member/bootstrap.h"

#include <gmock/gmock.h>

namespace bulkhead::raft {
namespace {

using ::testing::HasSubstr;

class NoNetwork : public Network {
  void Send(Id /*to*/, const Message& /*message*/) override {}
  bool HasRoom(Id /*to*/) const override { return false; }
  void Connect(const peerpb::Hello& /*hello*/, const PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(Id /*peer*/) const override { return 0; }
  void Redial(Id /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}
};

std::string Outcome(const Config& config) {
  NoNetwork network;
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
