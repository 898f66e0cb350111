// What must not grow with the store.

#include "daemons/applier/database.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

int64_t CountTableFiles(const std::string& path) {
  return std::ranges::count_if(std::filesystem::directory_iterator(path),
                               [](const auto& file) { return file.path().extension() == ".sst"; });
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
    while (CountTableFiles(dir.path()) >= kFlushes / 2) {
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

}  // namespace
}  // namespace bulkhead::applier
