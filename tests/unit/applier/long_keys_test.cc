#include "daemons/applier/store/long_keys.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using long_keys::kKeyBytesMax;

TEST(LongKeysTest, ATableOfThemBehavesLikeAnOrderedMap) {
  for (const uint64_t seed : test::Seeds(3)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto random_key = [&] {
      std::string key(kKeyBytesMax - 1 + random() % 2 * 50, "\0k\xff"[random() % 3]);
      for (uint64_t size = random() % 5; size > 0; --size) key += "\0a\xff"[random() % 3];
      return key;
    };
    const test::TempDir dir;
    FakeHost host;
    const auto database = Database::Open(host, {}, dir.path(), /*create=*/true).value();
    std::map<std::string, std::string> model;
    for (int round = 0; round < 300; ++round) {
      Batch batch(*database);
      for (uint64_t left = random() % 12; left > 0; --left) {
        const std::string key = random_key();
        if (random() % 3 == 0) {
          batch.Delete(Table::kLatest, key);
          model.erase(key);
        } else {
          batch.Put(Table::kLatest, key, model[key] = std::to_string(random()));
        }
      }
      ASSERT_OK(database->Write(batch));

      const std::string probe = random_key();
      std::string value;
      ASSERT_EQ(database->Get(Table::kLatest, probe, nullptr, value), model.contains(probe));
      TableCursor all(*database, Table::kLatest, {}, {});
      const auto next = model.lower_bound(probe);
      ASSERT_EQ(all.SeekAtOrAfter(probe), next != model.end());
      ASSERT_TRUE(!all.valid() || all.value() == next->second);
      const auto above = model.upper_bound(probe);
      ASSERT_EQ(all.SeekAtOrBefore(probe), above != model.begin());
      ASSERT_TRUE(!all.valid() || all.value() == std::prev(above)->second);

      const KeyRange range{probe, random_key()};
      if (range.empty()) continue;
      auto expected = next;
      TableCursor rows(*database, Table::kLatest, range, {});
      for (rows.First(); rows.valid(); rows.Next(), ++expected) {
        ASSERT_TRUE(rows.key() == expected->first && rows.value() == expected->second);
      }
      ASSERT_TRUE(expected == model.lower_bound(range.end));
    }
  }
}

TEST(LongKeysTest, LabelsStayShortThroughARunOfKeys) {
  const std::string group(kKeyBytesMax, 'k');
  const std::string first = long_keys::NewStoredKey(group, "");
  const std::string second = long_keys::NewStoredKey(first, "");
  std::string ascending = first;
  std::string descending = first;
  for (int i = 0; i < 20'000; ++i) {
    const std::string up = long_keys::NewStoredKey(ascending, second);
    const std::string down = long_keys::NewStoredKey(group, descending);
    ASSERT_TRUE(ascending < up && up < second && group < down && down < descending);
    ascending = up;
    descending = down;
  }
  EXPECT_LE(std::max(ascending.size(), descending.size()), kKeyBytesMax + 16);
}

}  // namespace
}  // namespace bulkhead::applier
