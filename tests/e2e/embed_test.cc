#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <thread>

#include "bulkhead/cluster.h"
#include "tests/e2e/harness/member.h"

namespace bulkhead::e2e {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Client ClientOf(const embed::Member& member) { return Client(member.client_port().Address()); }

TEST(EmbedTest, AClusterComesBackFromItsDirectory) {
  const test::TempDir directory;
  const embed::Options options{.program = ServerProgram(), .directory = directory.path()};
  std::vector<std::string> endpoints;
  {
    embed::Cluster cluster(3, options);
    endpoints = cluster.Endpoints();
    ASSERT_OK(ClientOf(cluster[2]).Set("k", "v"));
    EXPECT_THAT([&] { embed::Cluster(3, options); },
                ThrowsMessage<std::runtime_error>(HasSubstr("is in use")));
  }
  embed::Cluster cluster(3, options);
  EXPECT_EQ(cluster.Endpoints(), endpoints);
  EXPECT_EQ(ClientOf(cluster[0]).Get("k"), "v");
}

TEST(EmbedTest, AMemberOutlivesTheThreadThatStartedItAndLeavesNothing) {
  std::optional<embed::Cluster> cluster;
  std::thread([&] { cluster.emplace(1, embed::Options{.program = ServerProgram()}); }).join();
  embed::Member& member = (*cluster)[0];
  ASSERT_OK(ClientOf(member).Set("k", "v"));
  member.Kill();
  member.Start();
  member.WaitUntilReady();
  EXPECT_EQ(ClientOf(member).Get("k"), "v");

  const std::string home = member.home();
  const uint16_t port = member.client_port().number();
  cluster.reset();
  EXPECT_FALSE(std::filesystem::exists(home));
  EXPECT_TRUE(embed::Port(port).IsFree());
}

TEST(EmbedTest, AFailedStartSaysWhy) {
  EXPECT_THAT([] { embed::Cluster(1, {.program = ServerProgram(), .flags = {"--max-txn-ops=x"}}); },
              ThrowsMessage<std::runtime_error>(HasSubstr("max-txn-ops")));
  EXPECT_THAT(
      [] { embed::Cluster(1, {.program = "/no/such/server"}); },
      ThrowsMessage<std::runtime_error>(HasSubstr("(/no/such/server) ended with exit 127")));
}

}  // namespace
}  // namespace bulkhead::e2e
