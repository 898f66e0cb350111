// Compaction, purging, defragmentation and the hashes of the history.

#include <filesystem>
#include <thread>

#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

using std::chrono::minutes;

class CompactionTest : public ApplierTest {
 protected:
  int64_t CompactRevision() { return HashKv().compact_revision(); }

  uintmax_t BytesOnDisk() const {
    uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::recursive_directory_iterator(directory.path())) {
      std::error_code gone;
      const uintmax_t size = file.path().extension() == ".sst" || file.path().extension() == ".blob"
                                 ? file.file_size(gone)
                                 : 0;
      if (!gone) bytes += size;
    }
    return bytes;
  }
};

// The numbers are etcd 3.7.4's, for the same requests.
TEST_F(CompactionTest, HashKvEqualsEtcds) {
  Start();
  EXPECT_EQ(HashKv().hash(), 1084519789);
  Write("lease_grant { ID: 7 TTL: 600 }");
  Put("a", "1");
  Put("b", "", 7);
  Put("a", "2");
  Put("c", "3");
  Write(R"(delete_range { key: "c" })");
  EXPECT_EQ(HashKv().hash(), 2097342553);
  EXPECT_EQ(HashKv(3).hash(), 3774698131);
  Write("compaction { revision: 6 }");
  EXPECT_EQ(HashKv().hash(), 588259379);
  EXPECT_EQ(HashKv(6).hash(), 2097342553);
  Put("a", "4");
  EXPECT_EQ(HashKv().hash(), 141989221);
  Write(R"(delete_range { key: "a" range_end: "z" })");
  EXPECT_EQ(HashKv().hash(), 3601651593);
  Write("compaction { revision: 8 }");
  EXPECT_EQ(HashKv().hash(), 1084519789);
  EXPECT_EQ(HashKv(8).hash(), 1268976296);
  EXPECT_EQ(HashKv(8).compact_revision(), 6);
  EXPECT_EQ(HashKv(6).compact_revision(), -1);
  EXPECT_EQ(HashKv(-1).hash_revision(), -1);
}

TEST_F(CompactionTest, HashCoversLeasesButNotPurging) {
  Start();
  const auto hash = [&] { return Read("hash {}").As<pb::HashResponse>().hash(); };
  Put("a", "1");
  Put("a", "2");
  Write("compaction { revision: 3 }");
  const uint32_t before_purge = hash();
  Settle();
  EXPECT_EQ(hash(), before_purge);
  Write("lease_grant { ID: 1 TTL: 5 }");
  EXPECT_NE(hash(), before_purge);
}

TEST_F(CompactionTest, PhysicalCompactionIsAnsweredOncePurged) {
  Start();
  for (int i = 0; i < 2000; ++i) Put("a", std::string(100, 'v'));
  const int64_t size = Status().dbsize();
  const uint64_t id =
      Submit(FromText<pb::InternalRaftRequest>("compaction { revision: 2001 physical: true }"));
  Turn();
  RunTask();
  EXPECT_TRUE(answers[id].applied);
  EXPECT_FALSE(answers[id].done);
  EXPECT_LT(Status().dbsize(), size);
  EXPECT_EQ(Await(id).As<pb::CompactionResponse>().header().revision(), 2001);
  EXPECT_LT(Take<ipc::StoreStatus>(api).back().header.db_size, 4096 + 200);
}

TEST_F(CompactionTest, DefragmentWaitsForThePurgeAndReturnsTheSpace) {
  Start();
  Fill(1, 1);
  for (int i = 1; i < 400; ++i) Put(NumberedKey(i), RandomBytes(10'100));
  Turn();
  Stop();
  Start();
  EXPECT_GT(BytesOnDisk(), 4'000'000);
  Write("delete_range { " + kAll + " }");
  Write("compaction { revision: 402 }");
  const uint64_t id = Ask("defragment {}");
  EXPECT_OK(Write(R"(put { key: "meanwhile" })").status);
  EXPECT_EQ(Await(id).bytes, "");
  Stop();  // RocksDB removes the old files in the background.
  EXPECT_LT(BytesOnDisk(), 100'000);
}

TEST_F(CompactionTest, TheSpaceOfAFewLargeRecordsReturnsByItselfOnAnIdleMember) {
  constexpr int kVersions = 48;
  const std::string value = RandomBytes(1 << 20);
  Start();
  for (int i = 0; i < kVersions; ++i) Put("a", value);
  Turn();
  Stop();
  Start();
  EXPECT_GT(BytesOnDisk(), kVersions * value.size());
  Write("compaction { physical: true revision: " + std::to_string(kVersions + 1) + " }");
  Settle();
  const TimePoint deadline = Clock::now() + minutes(1);
  while (BytesOnDisk() > kVersions * value.size() / 4) {
    ASSERT_LT(Clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST_F(CompactionTest, LeaderCompactsToARevisionCount) {
  config.auto_compaction_revisions = 10;
  Start();
  Fill(30, 1);
  Advance(minutes(4));
  Lead();
  Advance(minutes(1) - std::chrono::seconds(1));
  EXPECT_EQ(CompactRevision(), -1);
  Advance(std::chrono::seconds(1));
  EXPECT_EQ(CompactRevision(), 21);
  EXPECT_EQ(host.wake_at, TimePoint::max());
  Fill(5, 1);
  SetRole(term + 1, kOtherId);
  Advance(minutes(30));
  EXPECT_EQ(CompactRevision(), 21);
}

TEST_F(CompactionTest, LeaderCompactsPeriodicallyButKeepsTheRetention) {
  config.auto_compaction_period = minutes(10);
  Start();
  Lead();
  std::vector<int64_t> compactions;
  for (int minute = 0; minute < 35; ++minute) {
    Put("a", "");  // Revision minute + 2.
    Advance(minutes(1));
    const int64_t compacted = CompactRevision();
    const int64_t ten_minutes_ago = minute + 1 - 10 + 2;
    ASSERT_LE(compacted, minute < 9 ? -1 : ten_minutes_ago);
    if (compactions.empty() || compactions.back() != compacted) compactions.push_back(compacted);
  }
  EXPECT_EQ(compactions.size(), 4);
  EXPECT_GE(compactions.back(), 20);
  Advance(minutes(30));
  EXPECT_EQ(CompactRevision(), 36);
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

}  // namespace
}  // namespace bulkhead::applier
