// The hash that is joined from checksums, against the one that reads every record.

#include "daemons/applier/compaction/compaction_hash.h"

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
  template <typename Hasher>
  uint32_t Run(Hasher& hasher) {
    const auto view = store.Pin();
    while (true) {
      Budget budget = Budget::Background();
      budget.SpendOnRow((2 << 20) - 300);
      if (const std::optional<KvHash> result = hasher.Step(*view, budget)) return result->hash;
    }
  }

  // Returns the hash, which both ways must agree on.
  uint32_t Hash(bool expect_lookups, size_t replaced_max = CompactionHasher::kReplacedMax) {
    CompactionHasher joining(store.progress(), previous, replaced_max);
    KvHasher reading(store.progress().compact_revision, previous, /*for_compaction=*/true);
    const uint32_t hash = Run(joining);
    EXPECT_EQ(hash, Run(reading));
    EXPECT_EQ(joining.looks_up(), expect_lookups);
    return hash;
  }

  test::TempDir directory;
  FakeHost host;
  Store store{host};
  int64_t previous = -1;
};

TEST(CompactionHash, NeedsNoLookupsHoweverFarPurgingHasGot) {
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
      rig.Hash(/*expect_lookups=*/false);
      for (uint64_t steps = random() % 3; steps > 0; --steps) {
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
    EXPECT_EQ(rig.Hash(/*expect_lookups=*/false), EmptyKvHash());
  }
  rig.Put("a", "value");
  rig.Finish();
  rig.Compact(2);
  const uint32_t without_bump = rig.Hash(/*expect_lookups=*/false);
  std::string key;
  std::string row;
  AppendPosition(key, {2, 1});
  Change{}.Encode(row);
  rig.Overwrite(Table::kChanges, key, row);
  EXPECT_NE(rig.Hash(/*expect_lookups=*/false), without_bump);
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
    sound_ = Hash(/*expect_lookups=*/false);
  }

  void Alter(Table table, const std::string& key) {
    std::string row;
    ASSERT_TRUE(store.database()->Get(table, key, nullptr, row));
    row.back() = '!';
    Overwrite(table, key, row);
  }

  void SetChecksum(RecordChecksum checksum) {
    std::string key;
    std::string row;
    AppendPosition(key, {4, 0});
    Change{.key = "b", .checksum = checksum}.Encode(row);
    Overwrite(Table::kChanges, key, row);
  }

  uint32_t sound_ = 0;
};

TEST_F(CompactionHashTest, ShowsACurrentRecordThatWasAltered) {
  Alter(Table::kLatest, "b");
  EXPECT_NE(Hash(/*expect_lookups=*/true), sound_);
}

TEST_F(CompactionHashTest, ShowsAnOlderRecordThatWasAltered) {
  std::string key;
  AppendOlderPrefix(key, "a");
  AppendPosition(key, {5, 0});
  Alter(Table::kOlder, key);
  EXPECT_NE(Hash(/*expect_lookups=*/true), sound_);
}

TEST_F(CompactionHashTest, IsTheSameWithAChecksumThatIsWrong) {
  SetChecksum(RecordChecksum{1, 1});
  EXPECT_EQ(Hash(/*expect_lookups=*/true), sound_);
}

TEST_F(CompactionHashTest, IsTheSameWhenTooManyRecordsGoToList) {
  EXPECT_EQ(Hash(/*expect_lookups=*/true, /*replaced_max=*/0), sound_);
}

}  // namespace
}  // namespace bulkhead::applier
