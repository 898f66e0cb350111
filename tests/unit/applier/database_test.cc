// What must not grow with the store.

#include "daemons/applier/database.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

int64_t CountFiles(const std::string& path, const char* extension) {
  return std::ranges::count_if(std::filesystem::directory_iterator(path), [&](const auto& file) {
    return file.path().extension() == extension;
  });
}

TEST(DatabaseTest, SmallFilesThatOverlapNothingAreMerged) {
  constexpr int kFlushes = 64;
  const test::TempDir dir;
  FakeHost host;
  const auto key = [](int number) { return std::to_string(1000 + number); };
  {
    const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
    for (int i = 0; i < kFlushes; ++i) {
      Batch batch(*database);
      batch.Put(Table::kChanges, key(i), key(i));
      ASSERT_OK(database->Write(batch));
      ASSERT_OK(database->Flush());
    }
    // Files leave the first level in the background.
    const TimePoint deadline = Clock::now() + std::chrono::seconds(60);
    while (CountFiles(dir.path(), ".sst") >= kFlushes / 2) {
      ASSERT_LT(Clock::now(), deadline);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      ASSERT_OK(database->Flush());
    }
  }
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/false).value();
  for (int i = 0; i < kFlushes; ++i) {
    std::string value;
    EXPECT_TRUE(database->Get(Table::kChanges, key(i), nullptr, value));
    EXPECT_EQ(value, key(i));
  }
}

TEST(DatabaseTest, FilesOfLargeOldRecordsGoByThemselvesOnceTheirRowsAreDeleted) {
  constexpr int kRows = 2000;
  const test::TempDir dir;
  FakeHost host;
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
  const auto write = [&](int slice, bool deletes) {
    Batch batch(*database);
    for (int i = 0; i < kRows; ++i) {
      const std::string key = std::to_string(i) + "/" + std::to_string(slice);
      deletes ? batch.Delete(Table::kOlder, key)
              : batch.Put(Table::kOlder, key, std::string(2000, 'v'));
    }
    ASSERT_OK(database->Write(batch));
    ASSERT_OK(database->Flush());
  };
  for (int slice = 0; slice < 3; ++slice) write(slice, /*deletes=*/false);
  EXPECT_EQ(CountFiles(dir.path(), ".blob"), 3);
  for (int slice = 0; slice < 2; ++slice) write(slice, /*deletes=*/true);
  const TimePoint deadline = Clock::now() + std::chrono::seconds(60);
  while (CountFiles(dir.path(), ".blob") != 1) {
    ASSERT_LT(Clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::string value;
  EXPECT_TRUE(database->Get(Table::kOlder, "7/2", nullptr, value));
  EXPECT_EQ(value, std::string(2000, 'v'));
}

}  // namespace
}  // namespace bulkhead::applier
