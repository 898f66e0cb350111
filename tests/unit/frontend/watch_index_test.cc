#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "daemons/frontend/watch/key_cover.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "shared/base/key_range.h"
#include "tests/support/support.h"
#include "tests/unit/frontend/random_keys.h"

namespace bulkhead::frontend {
namespace {

TEST(WatchIndex, FindsWhatAScanFinds) {
  struct Entry {
    Watcher watcher;
    std::string key;
    std::string end;
  };
  for (const uint64_t seed : test::Seeds(20)) {
    Random random(seed);
    std::vector<Entry> entries(100);
    WatchIndex index;
    for (int step = 0; step < 1000; ++step) {
      Entry& entry = entries[random() % entries.size()];
      if (entry.watcher.group != nullptr) {
        index.Remove(entry.watcher);
      } else {
        entry.key = RandomKey(random);
        entry.end = RandomEnd(random, entry.key);
        if (random() % 3 == 0) ++(entry.end = entry.key).back();  // A prefix, unless that wraps.
        index.Add(entry.watcher, entry.key, entry.end);
      }
      const std::string key = RandomKey(random);
      std::multiset<const Watcher*> expected;
      for (const Entry& each : entries) {
        if (each.watcher.group != nullptr && Covers(each.key, each.end, key))
          expected.insert(&each.watcher);
      }
      std::vector<WatchGroup*> groups;
      index.Find(key, groups);
      std::multiset<const Watcher*> found;
      for (const WatchGroup* group : groups) {
        for (const Watcher& watcher : group->watchers) found.insert(&watcher);
      }
      ASSERT_EQ(found, expected) << "seed " << seed;
    }
  }
}

bool Contains(const KeyCover& cover, const std::string& key) {
  return std::ranges::any_of(cover.ranges(), [&](const auto& range) {
    return KeyRange{range.first, range.second}.Contains(key);
  });
}

TEST(KeyCover, IsExactForAFewRanges) {
  for (const uint64_t seed : test::Seeds(200)) {
    Random random(seed);
    KeyCover cover;
    std::vector<std::pair<std::string, std::string>> added;
    for (int step = 0; step < 6; ++step) {
      const std::string begin = RandomKey(random);
      const auto& [key, end] = added.emplace_back(begin, RandomEnd(random, begin));
      const auto before = cover.ranges();
      const bool grew = cover.Add(key, end);
      EXPECT_EQ(grew, cover.ranges() != before);
      for (int probes = 0; probes < 30; ++probes) {
        const std::string probe = RandomKey(random);
        const auto covers = [&](const auto& range) {
          return Covers(range.first, range.second, probe);
        };
        ASSERT_EQ(Contains(cover, probe), std::ranges::any_of(added, covers)) << "seed " << seed;
      }
    }
  }
}

TEST(KeyCover, StaysSmallAndKeepsDirectoriesApart) {
  KeyCover cover;
  std::vector<std::string> keys{std::string(5000, 'l'), std::string(5000, '\xff')};
  for (int i = 0; i < 5000; ++i) keys.push_back((i % 2 == 0 ? "/a/" : "/c/") + std::to_string(i));
  for (const std::string& key : keys) cover.Add(key, "");
  EXPECT_LE(cover.ranges().size(), KeyCover::kRangesMax);
  for (const auto& [begin, end] : cover.ranges())
    EXPECT_LE(std::max(begin.size(), end.size()), KeyCover::kKeyBytesMax);
  for (const std::string& key : keys) ASSERT_TRUE(Contains(cover, key)) << key;
  EXPECT_FALSE(Contains(cover, "/b/1"));
}

}  // namespace
}  // namespace bulkhead::frontend
