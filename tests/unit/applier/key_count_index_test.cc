// Counts that come from the key-count index, against a plain history of the keys.

#include <absl/strings/str_format.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "daemons/applier/store/store_directory.h"
#include "shared/api/text.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

std::string KeyOf(uint64_t number) { return absl::StrFormat("k%06d", number); }

ipcpb::Query PageOf(const std::string& begin, const std::string& end, int64_t revision = 0) {
  ipcpb::Query query;
  query.mutable_range()->set_key(begin);
  query.mutable_range()->set_range_end(end);
  query.mutable_range()->set_revision(revision);
  query.mutable_range()->set_limit(1);
  return query;
}

// A read that is answered in its first step has looked at no more than some 700 rows.
TEST(KeyCountIndexTest, AFirstPageOfManyKeysTakesOneStepEvenAfterARestart) {
  constexpr int64_t kKeys = 20'000;
  Member member;
  member.options.bucket_keys = 64;
  member.Start();
  for (int64_t i = 0; i < kKeys; ++i) member.Put(KeyOf(i * 7919 % kKeys), "v");
  member.Turn();
  member.Settle();
  for (int run = 0; run < 2; ++run) {
    member.Put(KeyOf(kKeys + run), "v");
    const uint64_t request = member.Ask(PageOf(KeyOf(1000), "l"));
    member.Turn();
    ASSERT_TRUE(member.answers[request].done);
    EXPECT_EQ(member.Await(request).As<pb::RangeResponse>().count(), kKeys - 1000 + run + 1);
    member.Stop();
    member.Start();
    member.Settle();
  }
}

TEST(KeyCountIndexTest, SavedCountsThatCannotBeTrustedAreRebuilt) {
  Member member;
  member.options.bucket_keys = 4;
  member.Start();
  for (int i = 0; i < 200; ++i) member.Put(KeyOf(i), "v");
  member.Turn();
  member.Settle();
  member.Put(KeyOf(0), "so that the splits are saved");
  member.Stop();
  {
    const auto database = StoreDirectory(member.host, {}, member.config.store_dir).Open().value();
    std::string bytes;
    Progress progress;
    ASSERT_TRUE(database->Get(Table::kMeta, MetaKey(MetaTag::kProgress), nullptr, bytes));
    ASSERT_TRUE(progress.Decode(bytes) && std::exchange(progress.key_counts_revision, 0) != 0);
    bytes.clear();
    progress.Encode(bytes);
    Batch batch(*database);
    batch.Put(Table::kMeta, MetaKey(MetaTag::kProgress), bytes);
    batch.Put(Table::kMeta, MetaKey(MetaTag::kKeyCount) + KeyOf(101) + "x", std::string(1, '\0'));
    ASSERT_TRUE(database->Write(batch).ok() && database->Flush().ok());
  }
  for (int run = 0; run < 2; ++run) {
    member.Start();
    member.Settle();
    for (int i = 0; i < 200; ++i) {
      const auto page = member.Await(member.Ask(PageOf(KeyOf(i), "l"))).As<pb::RangeResponse>();
      ASSERT_EQ(page.count(), 200 - i);
    }
    member.Put(KeyOf(0), "so that the splits are saved");
    member.Stop();
  }
}

class RandomRun {
 public:
  explicit RandomRun(uint64_t seed) : random_(seed) {
    member_.options.bucket_keys = std::array<int64_t, 3>{2, 8, 300}[seed % 3];
    member_.config.snapshot_count = 50;
    member_.Start();
  }

  void Step() {
    const uint64_t choice = random_() % 100;
    if (choice < 45) {
      PutSome();
    } else if (choice < 50) {
      DeleteSome();
    } else if (choice < 52) {
      Compact();
    } else if (choice < 75) {
      member_.host.now += std::chrono::seconds(1);
      member_.Turn();
      for (uint64_t left = random_() % 40; left > 0 && member_.RunTask();) --left;
    } else if (choice < 76) {
      random_() % 2 == 0 ? member_.Stop() : member_.Crash();
      member_.Start();
    } else {
      CheckACount();
    }
  }

 private:
  static constexpr uint64_t kKeys = 4000;
  static constexpr int64_t kNever = INT64_MAX;

  struct Life {
    uint64_t key = 0;
    int64_t created = 0;
    int64_t deleted = kNever;
  };

  void PutSome() {
    pb::InternalRaftRequest request;
    ++revision_;
    const uint64_t first = random_() % kKeys;
    const uint64_t stride = 1 + random_() % 50;
    for (uint64_t i = 0, count = 1 + random_() % 60; i < count; ++i) {
      const uint64_t key = (first + i * stride) % kKeys;
      request.mutable_txn()->add_success()->mutable_request_put()->set_key(KeyOf(key));
      if (alive_.insert(key).second) lives_.push_back({key, revision_});
    }
    member_.Submit(request, Member::kOtherId);
  }

  void DeleteSome() {
    const uint64_t begin = random_() % kKeys;
    const uint64_t end = begin + 1 + random_() % 600;
    pb::InternalRaftRequest request;
    request.mutable_delete_range()->set_key(KeyOf(begin));
    request.mutable_delete_range()->set_range_end(KeyOf(end));
    member_.Submit(request, Member::kOtherId);
    if (std::erase_if(alive_, [&](uint64_t key) { return key >= begin && key < end; }) == 0) return;
    ++revision_;
    for (Life& life : lives_) {
      if (life.deleted == kNever && !alive_.contains(life.key)) life.deleted = revision_;
    }
  }

  void Compact() {
    pb::InternalRaftRequest request;
    compacted_ = AnyRevision();
    request.mutable_compaction()->set_revision(compacted_);
    member_.Submit(request, Member::kOtherId);
  }

  int64_t AnyRevision() {
    const auto back = static_cast<int64_t>(random_() % 2 == 0 ? 0 : random_() % 30);
    return std::max(compacted_, revision_ - back);
  }

  void CheckACount() {
    const uint64_t begin = random_() % 3 == 0 ? 0 : random_() % kKeys;
    const uint64_t end = random_() % 3 == 0 ? kKeys : begin + random_() % kKeys;
    const int64_t revision = AnyRevision();
    const int64_t expected = std::ranges::count_if(lives_, [&](const Life& life) {
      return life.key >= begin && life.key < end && life.created <= revision &&
             revision < life.deleted;
    });
    ipcpb::Query query =
        PageOf(KeyOf(begin), end == kKeys ? std::string(1, '\0') : KeyOf(end), revision);
    const bool count_only = random_() % 2 == 0;
    query.mutable_range()->set_count_only(count_only);
    const uint64_t request = member_.Ask(query);
    if (random_() % 2 == 0) PutSome();  // Behind the back of a read that is still under way.
    const auto response = member_.Await(request).As<pb::RangeResponse>();
    EXPECT_EQ(response.count(), expected) << OneLine(query);
    EXPECT_EQ(response.more(), !count_only && expected > 1);
  }

  std::mt19937_64 random_;
  Member member_;
  int64_t revision_ = 1;
  int64_t compacted_ = 1;
  std::set<uint64_t> alive_;
  std::vector<Life> lives_;
};

TEST(KeyCountIndexTest, CountsStayExactThroughDeletionsCompactionsAndCrashes) {
  for (const uint64_t seed : test::Seeds(6)) {
    SCOPED_TRACE("BULKHEAD_SEED=" + std::to_string(seed));
    RandomRun run(seed);
    for (int step = 0; step < 800; ++step) {
      run.Step();
      ASSERT_FALSE(HasFailure()) << "at step " << step;
    }
  }
}

}  // namespace
}  // namespace bulkhead::applier
