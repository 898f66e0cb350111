#include "shared/net/resolver.h"

#include <gtest/gtest.h>

#include <atomic>

namespace bulkhead::net {
namespace {

using namespace std::chrono_literals;

TEST(ResolverTest, KeepsAnAddressThroughAnOutageButNotOnceTheNameIsGone) {
  const std::vector<Resolved> answers = {std::vector{*IpAddress::Parse("127.0.0.9")},
                                         absl::UnavailableError("silent"),
                                         absl::NotFoundError("gone")};
  EventLoop loop;
  Resolver resolver(
      loop, [answers, next = std::make_shared<std::atomic<size_t>>()](const std::string& /*host*/) {
        return answers[std::min((*next)++, answers.size() - 1)];
      });
  std::vector<std::string> kept;  // What the resolver holds after each look-up.
  std::shared_ptr<Resolver::Callback> done;
  Timer again(loop, [&] { resolver.Resolve("host", done); });
  done = std::make_shared<Resolver::Callback>([&](const Resolved& /*answer*/) {
    const Resolved known = resolver.Resolve("host", nullptr).value();
    kept.push_back(known.ok() ? known->front().Text() : std::string(known.status().message()));
    kept.size() == answers.size() ? loop.Stop() : again.StartAfter(1s);
  });
  EXPECT_FALSE(resolver.Resolve("host", done));
  loop.Run();
  EXPECT_EQ(kept, (std::vector<std::string>{"127.0.0.9", "127.0.0.9", "gone"}));
}

}  // namespace
}  // namespace bulkhead::net
