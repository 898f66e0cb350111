// What must not grow with the store, and how its space comes back.

#include "daemons/applier/store/database.h"

#include <gtest/gtest.h>
#include <rocksdb/env.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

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

// A power cut could tear an append, and RocksDB would then refuse the whole store.
TEST(DatabaseTest, AManifestInUseIsNeverAppendedTo) {
  const test::TempDir dir;
  FakeHost host;
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
  std::string earlier;
  for (int i = 0; i < 5; ++i) {
    std::string manifest;
    std::ifstream(dir.path() + "/CURRENT") >> manifest;
    EXPECT_NE(manifest, std::exchange(earlier, manifest));
    Batch batch(*database);
    batch.Put(Table::kChanges, std::to_string(i), "value");
    ASSERT_OK(database->Write(batch));
    ASSERT_OK(database->Flush());
  }
}

TEST(DatabaseTest, FilesOfLargeValuesGoByThemselvesOnceTheirRowsAreDeleted) {
  constexpr int kRows = 2000;
  const test::TempDir dir;
  FakeHost host;
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
  const auto write = [&](int slice, bool deletes) {
    Batch batch(*database);
    for (int i = 0; i < kRows; ++i) {
      const std::string key = std::to_string(i) + "/" + std::to_string(slice);
      deletes ? batch.Delete(Table::kValues, key)
              : batch.Put(Table::kValues, key, std::string(10'000, 'v'));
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
  EXPECT_TRUE(database->Get(Table::kValues, "7/2", nullptr, value));
  EXPECT_EQ(value, std::string(10'000, 'v'));
}

TEST(DatabaseTest, FilesThatAFewValuesHoldOnToAreRewrittenOnceMostlyGarbage) {
  constexpr int kRows = 1000;
  const test::TempDir dir;
  FakeHost host;
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
  const std::string value = RandomBytes(100'000);
  for (const bool deletes : {false, true}) {
    for (int i = 0; i < kRows; ++i) {
      Batch batch(*database);
      if (!deletes) batch.Put(Table::kValues, std::to_string(i), value);
      if (deletes && i % 50 != 0) batch.Delete(Table::kValues, std::to_string(i));
      ASSERT_OK(database->Write(batch));
    }
    ASSERT_OK(database->Flush());
  }
  const auto blob_bytes = [&] {
    std::error_code gone;
    uint64_t sum = 0;
    for (const auto& file : std::filesystem::directory_iterator(dir.path())) {
      const uint64_t size = file.file_size(gone);
      if (!gone && file.path().extension() == ".blob") sum += size;
    }
    return sum;
  };
  const TimePoint deadline = Clock::now() + std::chrono::seconds(60);
  while (blob_bytes() > kRows / 10 * value.size()) {
    ASSERT_LT(Clock::now(), deadline) << blob_bytes();
    ASSERT_OK(database->ReclaimValues());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  std::string kept;
  EXPECT_TRUE(database->Get(Table::kValues, "50", nullptr, kept) && kept == value);
}

// RocksDB 9 and later would write format 6, which 7.8 takes for damage.
TEST(DatabaseTest, FilesHaveOneFormatWhateverTheLibrarysDefaults) {
  const test::TempDir dir;
  FakeHost host;
  {
    const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
    Batch batch(*database);
    for (size_t i = 0; i < kTableCount; ++i) batch.Put(static_cast<Table>(i), "k", "v");
    ASSERT_OK(database->Write(batch));
    ASSERT_OK(database->Flush());
  }
  size_t files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(dir.path())) {
    if (entry.path().extension() != ".sst") continue;
    ++files;
    // The footer begins with the kind of checksum, and has the format before an 8-byte magic
    // number.
    std::array<char, 53> footer{};
    std::ifstream(entry.path(), std::ios::binary)
        .seekg(-std::ssize(footer), std::ios::end)
        .read(footer.data(), footer.size());
    EXPECT_EQ(footer[0], rocksdb::kCRC32c);
    EXPECT_EQ(footer[41], 5);
  }
  EXPECT_GE(files, kTableCount);
}

// Writes a batch to every table whenever a table file is created, as a busy applier would.
class WritingEnv : public rocksdb::EnvWrapper {
 public:
  WritingEnv() : EnvWrapper(rocksdb::Env::Default()) {}

  rocksdb::Status NewWritableFile(const std::string& name,
                                  std::unique_ptr<rocksdb::WritableFile>* file,
                                  const rocksdb::EnvOptions& options) override {
    if (database != nullptr && name.ends_with(".sst")) WriteEverywhere(*database, "meanwhile");
    return EnvWrapper::NewWritableFile(name, file, options);
  }

  static void WriteEverywhere(Database& to, const std::string& key) {
    Batch batch(to);
    for (size_t i = 0; i < kTableCount; ++i) batch.Put(static_cast<Table>(i), key, "v");
    CHECK(to.Write(batch).ok());
  }

  std::atomic<Database*> database = nullptr;
};

// A flush that RocksDB begins by itself for a manual compaction can miss a table.
TEST(DatabaseTest, ReclaimFlushesNothingThatIsWrittenWhileItRuns) {
  const test::TempDir dir;
  FakeHost host;
  WritingEnv env;
  {
    const auto database = Database::Open(host, {.env = &env}, dir.path(), /*create=*/true).value();
    WritingEnv::WriteEverywhere(*database, "before");
    env.database = database.get();
    ASSERT_OK(database->Reclaim());
    env.database = nullptr;
  }
  const auto database = Database::Open(host, {}, dir.path(), /*create=*/false).value();
  std::string value;
  for (size_t i = 0; i < kTableCount; ++i) {
    EXPECT_TRUE(database->Get(static_cast<Table>(i), "before", nullptr, value));
    EXPECT_FALSE(database->Get(static_cast<Table>(i), "meanwhile", nullptr, value));
  }
}

TEST(DatabaseTest, ReclaimBesideWritesKeepsEveryRowAndFreesTheRest) {
  constexpr int kRows = 20'000;
  const test::TempDir dir;
  FakeHost host;
  const auto database =
      Database::Open(host, {.memtable_bytes = 1 << 20}, dir.path(), /*create=*/true).value();
  std::mt19937_64 random(test::Seeds(1).front());
  std::string large(1500, 0);
  const auto write = [&](int row, bool deletes) {
    std::ranges::generate(large, [&] { return static_cast<char>(random()); });
    Batch batch(*database);
    for (const Table table : {Table::kLatest, Table::kValues}) {
      const std::string key = std::to_string(row * 7919 % kRows);
      deletes ? batch.Delete(table, key) : batch.Put(table, key, key + large);
    }
    CHECK(database->Write(batch).ok());
  };
  {
    const std::jthread reclaimer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) EXPECT_OK(database->Reclaim());
    });
    for (int row = 0; row < kRows; ++row) write(row, /*deletes=*/false);
  }
  for (int row = 0; row < kRows; ++row) {
    if (row % 4 != 0) write(row, /*deletes=*/true);
  }
  ASSERT_OK(database->Reclaim());
  for (const Table table : {Table::kLatest, Table::kValues}) {
    int rows = 0;
    TableCursor cursor(*database, table, {}, {});
    for (cursor.First(); cursor.valid(); cursor.Next()) ++rows;
    EXPECT_EQ(rows, kRows / 4);
  }
  const auto bytes = [&] {
    std::error_code gone;
    uint64_t sum = 0;
    for (const auto& file : std::filesystem::directory_iterator(dir.path())) {
      const uint64_t size = file.file_size(gone);
      if (!gone) sum += size;
    }
    return sum;
  };
  const TimePoint deadline = Clock::now() + std::chrono::seconds(60);
  while (bytes() > 2 * kRows / 4 * 1650) {
    ASSERT_LT(Clock::now(), deadline) << bytes();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace
}  // namespace bulkhead::applier
