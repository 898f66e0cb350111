// etcd's hash of the history, however it is worked out, and what it notices.

#include "daemons/applier/compaction/hash.h"

#include <gtest/gtest.h>

#include <random>

#include "daemons/applier/compaction/compactor.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

struct Rig {
  Rig() { store.Load(Database::Open(host, {}, directory.path(), /*create=*/true).value()); }

  void Put(const std::string& key, const std::string& value) {
    store.Put(key, value, 0, store.Find(key));
  }
  void Finish() { store.FinishEntry(store.progress().applied_index + 1, 1); }
  void Compact(int64_t revision) {
    previous = store.progress().compact_revision;
    store.SetCompactRevision(revision);
    Finish();
  }
  void Overwrite(Table table, std::string_view key, std::string_view value) {
    store.Commit();
    Batch batch(*store.database());
    batch.Put(table, key, value);
    ASSERT_OK(store.database()->Write(batch));
  }

  // In steps of one row.
  uint32_t Run(KvHasher& hasher) {
    const auto view = store.Pin();
    while (true) {
      Budget budget = Budget::ForEntries(300);
      if (const std::optional<KvHash> result = hasher.Step(*view, budget)) return result->hash;
    }
  }

  // Returns the hash, which must be the same whether replaced records are listed or looked up.
  uint32_t Hash() {
    const int64_t revision = store.progress().compact_revision;
    KvHasher listing(revision, previous, /*for_compaction=*/true);
    KvHasher looking_up(revision, previous, /*for_compaction=*/true, /*replaced_max=*/0);
    const uint32_t hash = Run(listing);
    EXPECT_EQ(hash, Run(looking_up));
    return hash;
  }

  test::TempDir directory;
  FakeHost host;
  Store store{host};
  int64_t previous = -1;
};

TEST(CompactionHash, IsTheSameEitherWayHoweverFarPurgingHasGot) {
  for (const uint64_t seed : test::Seeds(3)) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Rig rig;
    Compactor compactor(rig.host, rig.store);
    for (int round = 0; round < 8; ++round) {
      for (uint64_t left = 1 + random() % 1200; left > 0; --left) {
        const std::string key = std::to_string(random() % 60);
        if (random() % 4 != 0 || !rig.store.Delete(key)) {
          rig.Put(key, std::string(random() % 2000, static_cast<char>(random())));
        }
        if (left == 1 || random() % 3 != 0) rig.Finish();
      }
      const int64_t oldest = std::max<int64_t>(rig.store.progress().compact_revision, 0) + 1;
      rig.Compact(std::uniform_int_distribution(oldest, rig.store.revision())(random));
      rig.Hash();
      for (uint64_t steps = random() % 3; steps > 0; --steps) {
        compactor.Purge();
        compactor.OnTurnEnd();
        for (const FakeHost::Task& task : std::exchange(rig.host.tasks, {})) {
          task.work();
          task.done();
        }
      }
    }
  }
}

TEST(CompactionHash, CoversTheFirstRevisionsAndWhereARestoreRaisedThem) {
  Rig rig;
  for (const int64_t revision : {0, 1}) {
    rig.Compact(revision);
    EXPECT_EQ(rig.Hash(), EmptyKvHash());
  }
  rig.Put("a", "value");
  rig.Finish();
  rig.Compact(2);
  const uint32_t without_bump = rig.Hash();
  std::string key;
  std::string row;
  AppendPosition(key, {2, 1});
  Change{}.Encode(row);
  rig.Overwrite(Table::kChanges, key, row);
  EXPECT_NE(rig.Hash(), without_bump);
}

class CompactionHashTest : public testing::Test, protected Rig {
 protected:
  // Revision 2 goes, and 3 and 4 stay. Of those, 3 has since been replaced.
  CompactionHashTest() {
    for (const char* key : {"a", "a", "b", "a"}) {
      Put(key, "value");
      Finish();
    }
    Compact(4);
    sound_ = Hash();
  }

  void Alter(Table table, const std::string& key) {
    std::string row;
    ASSERT_TRUE(store.database()->Get(table, key, nullptr, row));
    row.back() = '!';
    Overwrite(table, key, row);
  }

  uint32_t sound_ = 0;
};

TEST_F(CompactionHashTest, ShowsACurrentRecordThatWasAltered) {
  Alter(Table::kLatest, "b");
  EXPECT_NE(Hash(), sound_);
}

TEST_F(CompactionHashTest, ShowsAnOlderRecordThatWasAltered) {
  std::string key;
  AppendOlderPrefix(key, "a");
  AppendPosition(key, {5, 0});
  Alter(Table::kOlder, key);
  EXPECT_NE(Hash(), sound_);
}

TEST_F(CompactionHashTest, ShowsAValueOfTheHistoryThatWasAltered) {
  std::string key;
  AppendPosition(key, {3, 0});
  Alter(Table::kChanges, key);
  EXPECT_NE(Hash(), sound_);
}

TEST_F(CompactionHashTest, ShowsALargeValueThatWasAltered) {
  Put("large", std::string(kSmallValueBytesMax + 1, 'v'));
  Finish();
  Compact(6);
  const uint32_t sound = Hash();
  std::string key;
  AppendPosition(key, {6, 0});
  Alter(Table::kValues, key);
  EXPECT_NE(Hash(), sound);
}

TEST_F(CompactionHashTest, ShowsAKeyThatTheIndexHasLost) {
  Batch batch(*store.CommittedDatabase());
  batch.Delete(Table::kLatest, "b");
  ASSERT_OK(store.database()->Write(batch));
  EXPECT_NE(Hash(), sound_);
}

}  // namespace
}  // namespace bulkhead::applier
