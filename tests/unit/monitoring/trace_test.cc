#include <gtest/gtest.h>

#include <string>

#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/trace/context.h"
#include "shared/trace/ring_tracer.h"

namespace bulkhead::trace {
namespace {

const std::string kIds = "-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-";
constexpr uint64_t kAlways = 1'000'000;

TEST(Sampling, FollowsAValidParentAndIgnoresAnyOther) {
  const std::optional<Context> context = Sample("00" + kIds + "01", 0);
  ASSERT_TRUE(context);
  EXPECT_EQ(context->trace.front(), '\x4b');
  EXPECT_EQ(context->span.back(), '\xb7');
  EXPECT_TRUE(Sample("01" + kIds + "03-more", 0));
  EXPECT_FALSE(Sample("00" + kIds + "02", kAlways));

  for (const std::string& bad : {std::string(), "00" + kIds + "0", "00" + kIds + "01-more",
                                 "ff" + kIds + "01", "00" + kIds + "0G", "01" + kIds + "01x",
                                 "00-" + std::string(32, '0') + "-00f067aa0ba902b7-01",
                                 "00-" + std::string(32, '1') + "-0000000000000000-01"}) {
    EXPECT_FALSE(Sample(bad, 0)) << bad;
    EXPECT_EQ(Sample(bad, kAlways).value().span, SpanId{}) << bad;
  }
}

TEST(Sampling, KeepsToItsRate) {
  int sampled = 0;
  for (int i = 0; i < 100'000; ++i) sampled += Sample(std::nullopt, kAlways / 10) ? 1 : 0;
  EXPECT_NEAR(sampled, 10'000, 1000);  // Ten standard deviations.
}

TEST(Mark, IsAFieldOfBothEnvelopesThatAValueCannotForge) {
  const Context context = *Sample(std::nullopt, kAlways);
  std::string mark;
  Mark(mark, context);

  etcdserverpb::InternalRaftRequest entry;
  entry.mutable_put()->set_value(mark);
  entry.mutable_origin()->set_session(7);
  entry.mutable_origin()->set_request(8);
  EXPECT_FALSE(FindMark(entry.SerializeAsString()));
  const Marked found = FindMark(mark + entry.SerializeAsString()).value();
  EXPECT_EQ(found.context.trace, context.trace);
  EXPECT_EQ(found.session, 7);
  EXPECT_EQ(found.request, 8);

  ipcpb::Query query;
  ASSERT_TRUE(query.ParseFromString(mark) && entry.ParseFromString(mark));
  EXPECT_EQ(query.origin().trace().size(), sizeof context);
  EXPECT_EQ(entry.origin().trace(), query.origin().trace());
}

template <typename Header>
ipc::Message MessageOf(const Header& header, std::string_view payload = {}) {
  return {Header::kType, {reinterpret_cast<const char*>(&header), sizeof header}, payload};
}

TEST(RingTracer, SkipsReplayedEntriesAndBoundsOpenSpans) {
  size_t ended = 0;
  SetSink({.send = [&](std::string_view /*span*/) { return ++ended > 0; }});
  std::string mark;
  Mark(mark, *Sample(std::nullopt, kAlways));
  const ipc::Peer raft{ipc::Component::kRaft, 1};
  RingTracer tracer(ipc::Component::kApply);

  tracer.OnReceive(raft, MessageOf(ipc::ReplayTo{2}));
  for (uint64_t index = 1; index <= 3; ++index) {
    tracer.OnReceive(raft, MessageOf(ipc::Entry{.index = index}, mark));
    tracer.OnHandled();
  }
  EXPECT_EQ(ended, 1);

  for (uint64_t request = 1; request <= RingTracer::kOpenMax + 5; ++request) {
    tracer.OnReceive(raft, MessageOf(ipc::RoutedQuery{.session = 2, .request = request}, mark));
  }
  EXPECT_EQ(ended, 6);
  SetSink({});
}

}  // namespace
}  // namespace bulkhead::trace
