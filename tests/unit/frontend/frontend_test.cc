#include "daemons/frontend/frontend.h"

#include <gmock/gmock.h>

#include <thread>

#include "tests/unit/net/harness.h"

namespace bulkhead::frontend {
namespace {

TEST(Frontend, AnswersProbesOnTheMetricsPortBeforeItHasAQuorum) {
  EventLoop loop;
  const Config config;
  std::vector<control::Listener> listeners;
  listeners.push_back({control::ListenerKind::kMetrics, test::ListenOnLoopback()});
  test::Socket client(test::PortOf(listeners.front().socket));
  const Frontend frontend(loop, config, /*session=*/5, std::move(listeners), [] { FAIL(); });
  std::thread server([&] { loop.Run(); });

  client.Send(test::HttpRequestText("GET", "/health"));
  const test::HttpResponse response = client.ReadResponse();
  loop.Post([&] { loop.Stop(); });
  server.join();
  EXPECT_EQ(response.status, 503);
  EXPECT_THAT(response.body, testing::HasSubstr("RAFT NO LEADER"));
}

}  // namespace
}  // namespace bulkhead::frontend
