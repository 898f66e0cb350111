// The end of a log that was not sealed: a torn write is dropped and logged, and damage is refused.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "daemons/wal/receipt.h"
#include "shared/base/log.h"
#include "tests/support/forgetful_disk/forgetful_disk.h"
#include "tests/support/support.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::wal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Files = std::map<std::string, std::string>;

constexpr size_t kPayloadBytes = 200;
constexpr size_t kRecordBytes = sizeof(RecordHeader) + kPayloadBytes;

struct Shape {
  const char* name;
  LogOptions options;
  uint64_t entries;
  bool makes_spares = false;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << shape.name; }

class WalTailTest : public testing::TestWithParam<Shape> {
 protected:
  // One entry a batch, and then a crash.
  WalTailTest() {
    test::ForgetfulDisk disk(1);
    Rig rig(disk, GetParam().options);
    for (uint64_t index = 1; index <= last_; ++index) {
      const std::string payload(kPayloadBytes, index == last_ ? '!' : '.');
      if (GetParam().makes_spares && index > 1) rig.Send(ipc::SaveMark{index - 1, 1});
      if (GetParam().makes_spares && index == last_) Commit(rig);
      if (index == last_) before_ = disk.Files();
      rig.Send(ipc::Entry{.index = index, .term = 1}, payload);
      Commit(rig);
    }
    after_ = disk.Files();
    name_ = std::prev(after_.lower_bound("s"))->first;
    begin_ = after_[name_].find(std::string(kPayloadBytes, '!')) - sizeof(RecordHeader);
    log::SetSink(log::Level::kWarn, [this](const log::Record& record) {
      for (const log::Field& field : record.fields) logged_.push_back(field.value);
    });
  }
  ~WalTailTest() override { log::SetSink(log::Level::kWarn, nullptr); }

  static void Commit(Rig& rig) {
    ASSERT_OK(rig.log->Commit());
    while (GetParam().makes_spares && !rig.background.idle()) rig.background.RunOne();
  }

  // The last index, or the error.
  std::string Open(const Files& files) {
    logged_.clear();
    test::ForgetfulDisk disk(1);
    for (const auto& [name, bytes] : files) disk.Overwrite(name, bytes);
    const Rig rig(disk, GetParam().options);
    if (rig.failure.ok()) return std::to_string(rig.state.last_index());
    EXPECT_TRUE(absl::IsDataLoss(rig.failure));
    EXPECT_TRUE(disk.Files() == files) << "a damaged log was changed";
    return std::string(rig.failure.message());
  }

  std::string Place() const { return name_ + " at offset " + std::to_string(begin_); }

  const uint64_t last_ = GetParam().entries;
  Files before_;  // The last batch.
  Files after_;
  std::string name_;  // Of the last segment.
  size_t begin_ = 0;  // Of the last record.
  std::vector<std::string> logged_;
};

TEST_P(WalTailTest, AWholeLogDropsNothing) {
  EXPECT_EQ(Open(after_), std::to_string(last_));
  EXPECT_THAT(logged_, IsEmpty());
}

TEST_P(WalTailTest, AnyDamageToAnAcknowledgedBatchIsRefused) {
  for (size_t at = begin_; at < begin_ + kRecordBytes; ++at) {
    Files files = after_;
    files[name_][at] ^= 0x10;
    ASSERT_THAT(Open(files), HasSubstr(Place())) << "byte " << at;
    files[name_].resize(at);
    ASSERT_THAT(Open(files), HasSubstr("cut short")) << "cut at " << at;
  }
  Files lost_write = after_;
  lost_write[name_] = before_[name_];
  EXPECT_THAT(Open(lost_write), HasSubstr(name_ + " at offset"));
}

// As after a power cut, or in a log that 0.1.0 wrote.
TEST_P(WalTailTest, WithoutAReceiptAChangedByteIsStillNoTornWrite) {
  after_.erase(kReceiptName);
  for (size_t at = 0; at < kRecordBytes; ++at) {
    // A larger size takes in blank sectors.
    if (at / 4 == offsetof(RecordHeader, payload_bytes) / 4) continue;
    Files files = after_;
    files[name_][begin_ + at] ^= 0x10;
    ASSERT_THAT(Open(files), HasSubstr(Place())) << "byte " << at;
  }
}

TEST(WalTail, ADamagedSizeIsNoTornWriteIfItsBatchGoesOn) {
  test::ForgetfulDisk disk(1);
  {
    Rig rig(disk, {});
    rig.Send(ipc::Entry{.index = 1, .term = 1}, std::string(kPayloadBytes, '!'));
    rig.Send(ipc::Entry{.index = 2, .term = 1}, "last");
    ASSERT_OK(rig.log->Commit());
  }
  Files files = disk.Files();
  auto& [name, bytes] = *files.begin();
  const size_t begin = bytes.find(std::string(kPayloadBytes, '!')) - sizeof(RecordHeader);
  bytes[begin + offsetof(RecordHeader, payload_bytes) + 1] ^= 0x10;
  test::ForgetfulDisk without_receipt(1);
  without_receipt.Overwrite(name, bytes);
  EXPECT_TRUE(absl::IsDataLoss(Rig(without_receipt, {}).failure));
}

TEST_P(WalTailTest, EveryTornWriteIsDroppedAndLogged) {
  constexpr size_t kSector = test::ForgetfulDisk::kSectorBytes;
  const size_t first = begin_ / kSector;
  const size_t sectors = (begin_ + kRecordBytes - 1) / kSector + 1 - first;
  before_[name_].resize(after_[name_].size());
  for (size_t kept = 1; kept + 1 < size_t{1} << sectors; ++kept) {
    Files files = before_;
    for (size_t i = 0; i < sectors; ++i) {
      const size_t at = (first + i) * kSector;
      if ((kept >> i & 1) != 0) files[name_].replace(at, kSector, after_[name_], at, kSector);
    }
    ASSERT_EQ(Open(files), std::to_string(last_ - 1)) << "sectors " << kept;
    ASSERT_THAT(logged_, ElementsAre("disk/" + name_, std::to_string(begin_), testing::_));
    if (kept >> (sectors - 1) != 0) {
      EXPECT_EQ(logged_.back(), std::to_string(kRecordBytes));
    }
  }
  for (size_t size = 1; size < kRecordBytes; ++size) {
    Files files = before_;
    files[name_].replace(begin_, size, after_[name_], begin_, size);
    ASSERT_EQ(Open(files), std::to_string(last_ - 1)) << "a write of " << size << " bytes";
  }
}

TEST_P(WalTailTest, ADamagedReceiptIsIgnored) {
  for (char& byte : after_[kReceiptName]) {
    byte ^= 0x10;
    ASSERT_EQ(Open(after_), std::to_string(last_));
    byte ^= 0x10;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, WalTailTest,
    testing::Values(Shape{"Fresh", {.seed = 1, .segment_bytes_min = 8192}, 5},
                    Shape{"Grown", {.seed = 1, .segment_bytes_min = 1024}, 20},
                    Shape{"Recycled",
                          {.seed = 1, .segment_bytes_min = 8192, .segment_bytes_max = 8192},
                          100,
                          true}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace bulkhead::wal
