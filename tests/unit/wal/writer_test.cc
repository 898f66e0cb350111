#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "daemons/wal/posix_directory.h"
#include "daemons/wal/receipt.h"
#include "shared/api/text.h"
#include "tests/support/forgetful_disk/forgetful_disk.h"
#include "tests/support/support.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::wal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Files = std::map<std::string, std::string>;

constexpr LogOptions kSmall{.seed = 1, .segment_bytes_min = 1024, .segment_bytes_max = 1024};

std::string PayloadOf(uint64_t index, size_t size = 100) {
  std::string payload = "entry " + std::to_string(index);
  payload.resize(size, '.');
  return payload;
}

void Sync(Rig& rig) {
  rig.Send(ipc::Sync{1});
  rig.EndTurn();
  while (!rig.background.idle()) rig.background.RunOne();
  rig.port.sent.clear();
}

// One batch each.
void Append(Rig& rig, uint64_t first, uint64_t last, size_t size = 100) {
  for (uint64_t index = first; index <= last; ++index) {
    rig.Send(ipc::Entry{.index = index, .term = 1}, PayloadOf(index, size));
    Sync(rig);
  }
}

std::vector<uint64_t> Read(Rig& rig, uint64_t first, uint64_t last, uint64_t bytes_max,
                           size_t size = 100) {
  rig.Send(ipc::ReadLog{9, first, last, bytes_max});
  EXPECT_EQ(rig.port.sent.back().type, ipc::Type::kReadLogDone);
  EXPECT_EQ(rig.port.sent.back().View().As<ipc::ReadLogDone>().request, 9);
  rig.port.sent.pop_back();
  std::vector<uint64_t> indexes;
  for (const auto& sent : std::exchange(rig.port.sent, {})) {
    indexes.push_back(sent.View().As<ipc::Entry>().index);
    EXPECT_TRUE(sent.payload == PayloadOf(indexes.back(), size));
  }
  return indexes;
}

class WalTest : public testing::Test {
 protected:
  test::ForgetfulDisk disk_{1};
};

TEST_F(WalTest, ANewLogIsEmpty) {
  const Rig rig(disk_, {});
  ASSERT_OK(rig.failure);
  EXPECT_EQ(OneLine(rig.state), "");
}

TEST_F(WalTest, ATurnCostsOneBatchOneReceiptAndOneSync) {
  Rig rig(disk_, {});
  const uint64_t writes = disk_.writes();
  const uint64_t syncs = disk_.syncs();
  rig.Send(ipc::SaveHardState{.term = 3});
  rig.EndTurn();
  EXPECT_EQ(disk_.writes(), writes) << "nobody asked for a sync";

  for (uint64_t index = 1; index <= 50; ++index) {
    rig.Send(ipc::Entry{.index = index, .term = 3}, PayloadOf(index));
    rig.Send(ipc::Sync{index});
  }
  EXPECT_THAT(rig.port.sent, IsEmpty());
  rig.EndTurn();
  EXPECT_EQ(disk_.writes(), writes + 2);
  EXPECT_EQ(disk_.syncs(), syncs + 1);
  ASSERT_EQ(rig.port.sent.size(), 1);
  const auto synced = rig.port.sent[0].View().As<ipc::Synced>();
  EXPECT_THAT((std::array{synced.sequence, synced.session, synced.last_index, synced.last_term}),
              ElementsAre(50, Rig::kSession, 50, 3));
}

TEST_F(WalTest, AFailedSyncIsNeitherRetriedNorAcknowledged) {
  Rig rig(disk_, {});
  disk_.FailAfter(1, test::ForgetfulDisk::Fault::kIoError);
  const uint64_t syncs = disk_.syncs();
  for (uint64_t index = 1; index <= 2; ++index) {
    rig.Send(ipc::Entry{.index = index, .term = 1});
    rig.Send(ipc::Sync{index});
    rig.EndTurn();
  }
  EXPECT_THAT(rig.failure.ToString(), HasSubstr("sync disk/" + SegmentName(1)));
  EXPECT_EQ(disk_.syncs(), syncs + 1);
  EXPECT_THAT(rig.port.sent, IsEmpty());
}

TEST_F(WalTest, RefusesAnEntryThatLeavesAGap) {
  {
    Rig rig(disk_, kSmall);
    Append(rig, 1, 2);
    Append(rig, 4, 4);
    EXPECT_THAT(rig.failure.ToString(), HasSubstr("entry 4 does not fit"));
    EXPECT_FALSE(absl::IsDataLoss(rig.failure));
  }
  EXPECT_EQ(Rig(disk_, kSmall).state.last_index(), 2);
}

TEST_F(WalTest, ReadLogKeepsToItsLimits) {
  Rig rig(disk_, kSmall);
  Append(rig, 1, 20);
  rig.Send(ipc::SaveMark{.index = 4, .term = 1});
  EXPECT_THAT(Read(rig, 5, 8, 1000), ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(Read(rig, 5, 20, 250), ElementsAre(5, 6, 7));
  EXPECT_THAT(Read(rig, 5, 20, 0), ElementsAre(5));
  EXPECT_THAT(Read(rig, 19, 99, 1000), ElementsAre(19, 20));
  EXPECT_THAT(Read(rig, 4, 20, 1000), IsEmpty());
  EXPECT_THAT(Read(rig, 21, 30, 1000), IsEmpty());
  EXPECT_THAT(Read(rig, 9, 8, 1000), IsEmpty());
}

TEST_F(WalTest, ReadLogWaitsForRoomInTheRing) {
  Rig rig(disk_, kSmall);
  Append(rig, 1, 3);
  rig.port.backlog = 1;
  rig.Send(ipc::ReadLog{1, 1, 3, UINT64_MAX});
  rig.EndTurn();
  EXPECT_TRUE(rig.port.paused);
  EXPECT_THAT(rig.port.sent, IsEmpty());
  rig.port.backlog = 0;
  rig.EndTurn();
  EXPECT_FALSE(rig.port.paused);
  EXPECT_EQ(rig.port.sent.size(), 4);

  rig.port.backlog = 1;
  rig.Send(ipc::ReadLog{2, 1, 3, UINT64_MAX});
  rig.AttachNewRaft();
  rig.EndTurn();
  EXPECT_THAT(rig.port.sent, IsEmpty()) << "the new Raft process did not ask";
}

TEST_F(WalTest, SegmentsBelowTheMarkAreReusedAndNothingElseIsLost) {
  {
    Rig rig(disk_, kSmall);
    rig.Send(ipc::SaveIdentity{}, "who");
    rig.Send(ipc::SaveHardState{1, 7, 5});
    Append(rig, 1, 100);
    EXPECT_GT(disk_.Files().size(), 15);
    rig.Send(ipc::SaveMark{.index = 99, .term = 1}, "voters");
    rig.EndTurn();
    EXPECT_TRUE(rig.background.idle()) << "the mark is not durable yet";
    Sync(rig);
    EXPECT_LE(disk_.Files().size(), 3 + Spares::kReadyMax);
    const size_t files = disk_.Files().size();
    Append(rig, 101, 112);
    EXPECT_EQ(disk_.Files().size(), files);
  }
  disk_.LosePower();
  EXPECT_EQ(OneLine(Rig(disk_, kSmall).state),
            R"(identity: "who" term: 1 vote: 7 commit: 5 mark_index: 99 mark_term: 1 )"
            R"(mark_payload: "voters" last_index: 112 term_starts { index: 100 term: 1 })");
}

TEST_F(WalTest, RecordsBeyondATornOneNeverComeBack) {
  {
    Rig rig(disk_, kSmall);
    for (uint64_t index = 1; index <= 3; ++index) {
      rig.Send(ipc::Entry{.index = index, .term = 1}, PayloadOf(index));
    }
    Sync(rig);
  }
  std::string bytes = disk_.Files()[SegmentName(1)];
  bytes[bytes.find("entry 2")] = 0;
  disk_.Overwrite(SegmentName(1), bytes);
  disk_.Overwrite(kReceiptName, "");  // A torn batch has none.
  {
    Rig rig(disk_, kSmall);
    ASSERT_EQ(rig.state.last_index(), 1);
    Append(rig, 2, 2);  // The very bytes that were torn.
  }
  EXPECT_EQ(Rig(disk_, kSmall).state.last_index(), 2);
}

TEST(WalOnRealFilesTest, KeepsEntriesOfAnySizeAcrossRuns) {
  const test::TempDir temp;
  const auto directory = OpenPosixDirectory(temp.path(), Durability::kSynced);
  ASSERT_OK(directory);
  constexpr size_t kHuge = 9 << 20;
  {
    Rig rig(**directory, {.seed = 1, .segment_bytes_max = 1 << 20});
    Append(rig, 1, 300, 5000);
    Append(rig, 301, 302, kHuge);
    Append(rig, 303, 303, 0);
    ASSERT_OK(rig.log->Seal());
  }
  Rig rig(**directory, {.seed = 2});
  ASSERT_OK(rig.failure);
  for (uint64_t index = 1; index <= 300; ++index) {
    ASSERT_THAT(Read(rig, index, index, 1, 5000), ElementsAre(index));
  }
  EXPECT_EQ(Read(rig, 1, 300, UINT64_MAX, 5000).size(), 300);
  EXPECT_THAT(Read(rig, 301, 302, UINT64_MAX, kHuge), ElementsAre(301, 302));
  EXPECT_THAT(Read(rig, 303, 303, 1, 0), ElementsAre(303));
}

// A log of several segments, to be damaged.
class WalDamageTest : public WalTest {
 protected:
  static constexpr uint64_t kEntries = 15;

  static Files Write(bool seal, uint64_t seed = 1) {
    test::ForgetfulDisk disk(1);
    LogOptions options = kSmall;
    options.seed = seed;
    Rig rig(disk, options);
    rig.Send(ipc::SaveIdentity{}, "who");
    rig.Send(ipc::SaveHardState{1, 2, 3});
    Append(rig, 1, kEntries);
    EXPECT_OK(seal ? rig.log->Seal() : absl::OkStatus());
    Files files = disk.Files();
    std::erase_if(files, [](const auto& file) { return !file.first.ends_with(kSegmentSuffix); });
    EXPECT_EQ(files.size(), 3);
    return files;
  }

  // The error's text, or else the state and how many entries read back right.
  static std::string Open(const Files& files) {
    test::ForgetfulDisk disk(1);
    for (const auto& [name, bytes] : files) disk.Overwrite(name, bytes);
    Rig rig(disk, kSmall);
    if (rig.failure.ok()) {
      return OneLine(rig.state) + " read " +
             std::to_string(Read(rig, 1, kEntries, UINT64_MAX).size());
    }
    EXPECT_TRUE(absl::IsDataLoss(rig.failure));
    EXPECT_TRUE(disk.Files() == files) << "a damaged log was changed";
    return std::string(rig.failure.message());
  }
};

TEST_F(WalDamageTest, EveryFlippedByteOfASealedLogIsReportedOrHarmless) {
  Files files = Write(true);
  const std::string intact = Open(files);
  ASSERT_THAT(intact, HasSubstr("read 15"));
  for (auto& [name, bytes] : files) {
    const size_t end = bytes.find_first_not_of('.', bytes.rfind("....."));
    for (size_t offset = 0; offset < std::min(end + 100, bytes.size()); ++offset) {
      bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << offset % 8));
      const std::string result = Open(files);
      bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << offset % 8));
      if (offset >= end && result == intact) continue;
      ASSERT_THAT(result, HasSubstr("disk/" + name + " at offset ")) << "byte " << offset;
      const size_t reported = std::stoul(result.substr(result.find("offset ") + 7));
      ASSERT_LE(reported, offset);
      ASSERT_LT(offset, reported + sizeof(RecordHeader) + 100);
    }
  }
}

TEST_F(WalDamageTest, WithoutAReceiptOnlyTheLastBatchOfARecycledSegmentPassesForTorn) {
  Files files = Write(false);
  std::string& bytes = files[SegmentName(3)];
  bytes[bytes.find("entry 15")] = 'E';
  EXPECT_THAT(Open(files), HasSubstr("read 14"));

  files = Write(false);
  std::string& earlier = files[SegmentName(3)];
  earlier.replace(earlier.find("entry 14") - sizeof(RecordHeader), 148, 148, '\0');
  EXPECT_THAT(Open(files), HasSubstr(SegmentName(3) + " at offset"));
}

TEST_F(WalDamageTest, AMissingOrShortenedSegmentIsNamed) {
  for (uint64_t sequence = 1; sequence <= 3; ++sequence) {
    const std::string name = SegmentName(sequence);
    for (const size_t size : {0, 100, 500}) {
      Files files = Write(false);
      files[name].resize(size);
      EXPECT_THAT(Open(files), HasSubstr(name + " at offset"));
    }
    Files files = Write(false);
    files.erase(name);
    EXPECT_THAT(Open(files), HasSubstr(name + " at offset 0: the file is missing"));
  }
}

TEST_F(WalDamageTest, ASealedLogCutPastASegmentsCapacityIsRefused) {
  {
    Rig rig(disk_, kSmall);
    // No spare becomes ready, so the first segment takes every batch.
    for (uint64_t index = 1; index <= kEntries; ++index) {
      rig.Send(ipc::Entry{.index = index, .term = 1}, PayloadOf(index));
      ASSERT_OK(rig.log->Commit());
    }
    ASSERT_OK(rig.log->Seal());
  }
  Files files = disk_.Files();
  ASSERT_THAT(Open(files), HasSubstr("read 15"));
  std::string& bytes = files[SegmentName(1)];
  const size_t end = bytes.find(PayloadOf(kEntries)) + PayloadOf(kEntries).size();
  ASSERT_GT(end, 2 * kSmall.segment_bytes_max);
  for (size_t size = end - 1; size >= kSmall.segment_bytes_max; --size) {
    bytes.resize(size);
    ASSERT_THAT(Open(files), HasSubstr(SegmentName(1) + " at offset")) << "cut at " << size;
  }
}

TEST_F(WalDamageTest, StrangeSegmentsAreRefused) {
  Files files = Write(true);
  files[SegmentName(3)] = Write(true, 2)[SegmentName(3)];
  EXPECT_THAT(Open(files), HasSubstr("different logs"));

  files = Write(true);
  files[SegmentName(4)] = files[SegmentName(3)];
  EXPECT_THAT(Open(files), HasSubstr("was written as " + SegmentName(3)));

  files = Write(true);
  files["copy.seg"] = files[SegmentName(3)];
  EXPECT_THAT(Open(files), HasSubstr("copy.seg"));

  files = Write(true);
  files[SegmentName(1)][offsetof(SegmentHeader, version)] = 2;
  EXPECT_THAT(Open(files), HasSubstr("the format version is 2"));
}

TEST_F(WalDamageTest, AHeaderThatPointsInsideARecordIsRefused) {
  for (const auto end : {&SegmentHeader::prelude_end, &SegmentHeader::previous_end}) {
    Files files = Write(false);
    std::string& bytes = files[SegmentName(3)];
    SegmentHeader header = *DecodeSegmentHeader(bytes.substr(0, sizeof header));
    header.*end -= 1;
    bytes.replace(0, sizeof header, EncodeSegmentHeader(header));
    EXPECT_THAT(Open(files), HasSubstr("says that a record ends here, but none does"));
  }
}

TEST_F(WalDamageTest, DamageFoundByAReadIsReported) {
  Rig rig(disk_, kSmall);
  Append(rig, 1, 3);
  std::string bytes = disk_.Files()[SegmentName(1)];
  bytes[bytes.find("entry 2")] = 'E';
  disk_.Overwrite(SegmentName(1), bytes);
  rig.Send(ipc::ReadLog{1, 2, 3, UINT64_MAX});
  EXPECT_TRUE(absl::IsDataLoss(rig.failure)) << rig.failure;
  EXPECT_THAT(rig.port.sent, IsEmpty());
}

}  // namespace
}  // namespace bulkhead::wal
