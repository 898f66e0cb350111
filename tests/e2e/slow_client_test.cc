#include <gmock/gmock.h>

#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {
namespace {

constexpr int kKeys = 200;
constexpr size_t kValueBytes = 250 << 10;
constexpr int kReadersOfEachKind = 8;
constexpr const char* kEverything = "key: 'big/' range_end: 'big0'";

// Of all the member's daemons together.
size_t HeapBytes(Member& member) {
  size_t bytes = 0;
  for (const auto& [name, pid] : member.process().Children()) {
    const std::string status = ReadFile("/proc/" + std::to_string(pid) + "/status");
    const std::string label = "RssAnon:";
    bytes += std::stoull(status.substr(status.find(label) + label.size())) << 10;
  }
  return bytes;
}

// All on one connection, 24 calls are owed 50 MB each and read none of it.
TEST(SlowClientTest, CostsBoundedMemoryAndDelaysNotEvenItsOwnConnection) {
  Cluster cluster(1);
  Client& client = cluster[0].client();
  const auto write_all = [&] {
    for (int i = 0; i < kKeys; ++i)
      ASSERT_OK(client.Set("big/" + std::to_string(i), std::string(kValueBytes, 'v')));
  };
  write_all();
  const size_t before = HeapBytes(cluster[0]);

  std::vector<std::unique_ptr<WatchStream>> watches;
  std::vector<std::unique_ptr<Stream<pb::RangeResponse>>> ranges;
  std::vector<std::unique_ptr<Stream<pb::RangeStreamResponse>>> range_streams;
  for (int i = 0; i < kReadersOfEachKind; ++i) {
    CreateWatcher(*watches.emplace_back(client.Watch()), kEverything);
    ranges.emplace_back(client.LazyRange())->Send(kEverything);
    range_streams.emplace_back(client.RangeStream())->Send(kEverything);
  }
  const auto attentive = client.Watch();
  CreateWatcher(*attentive, "key: 'small'");
  write_all();
  ASSERT_OK(client.Set("small", "v"));
  EXPECT_EQ(ReadEvents(*attentive, 1).size(), 1U);
  // This one goes through the same threads as the stalled reads, after them.
  EXPECT_EQ(client.Range(kEverything).value().kvs_size(), kKeys);

#ifndef __SANITIZE_ADDRESS__  // It holds on to freed memory.
  const size_t owed = size_t{3} * kReadersOfEachKind * kKeys * kValueBytes;
  EXPECT_LT(HeapBytes(cluster[0]), before + owed / 8);
#endif
  EXPECT_GT(before, 0U);

  EXPECT_EQ(ReadEvents(*watches.back(), kKeys).size(), size_t{kKeys});
  EXPECT_EQ(ranges.back()->Read().value().kvs_size(), kKeys);
  int streamed = 0;
  while (streamed < kKeys)
    streamed += range_streams.back()->Read().value().range_response().kvs_size();
  EXPECT_EQ(streamed, kKeys);
}

// The same for 16 snapshots of 50 MB each.
TEST(SlowClientTest, SnapshotsCostBoundedMemoryAndDelayNotEvenTheirOwnConnection) {
  Cluster cluster(1);
  Client& client = cluster[0].client();
  for (int i = 0; i < kKeys; ++i)
    ASSERT_OK(client.Set("big/" + std::to_string(i), std::string(kValueBytes, 'v')));
  const size_t before = HeapBytes(cluster[0]);

  std::vector<std::unique_ptr<Stream<pb::SnapshotResponse>>> snapshots(2 * kReadersOfEachKind);
  for (auto& snapshot : snapshots) (snapshot = client.Snapshot())->Send("");
  size_t owed = 0;
  for (const auto& snapshot : snapshots) owed += snapshot->Read().value().remaining_bytes();
  EXPECT_GT(owed, snapshots.size() * (kKeys - 2) * kValueBytes);

  const auto attentive = client.Watch();
  CreateWatcher(*attentive, "key: 'small'");
  ASSERT_OK(client.Set("small", "v"));
  EXPECT_EQ(ReadEvents(*attentive, 1).size(), 1U);
  // Time enough for the others to have been sent in full, had they not waited for their client.
  for (const auto& snapshot : {snapshots[0].get(), snapshots[1].get()}) {
    while (snapshot->Read().value().remaining_bytes() > 0) {
    }
    EXPECT_EQ(snapshot->Read().value().blob().size(), 32U);
  }
#ifndef __SANITIZE_ADDRESS__
  // ThreadSanitizer's shadow memory is several times the applier's own.
  if (std::getenv("TSAN_OPTIONS") == nullptr) {
    EXPECT_LT(HeapBytes(cluster[0]), before + owed / 12);
  }
#endif
  EXPECT_GT(before, 0U);
}

}  // namespace
}  // namespace bulkhead::e2e
