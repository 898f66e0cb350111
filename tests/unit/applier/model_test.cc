// Seeded random operations, on an applier and on a model of etcd. Background work, turns and
// restarts fall at random between them, and must change no answer.

#include "tests/unit/applier/model.h"

#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <random>

#include "shared/api/text.h"
#include "shared/ipc/events.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

const std::string kZero(1, '\0');

class Comparison {
 public:
  // Large values take reads past their first step, and into parts.
  Comparison(uint64_t seed, bool large_values)
      : random_(seed), large_values_(large_values), long_keys_(seed % 4 == 1) {
    member_.config.snapshot_count = 40;
    member_.options.database.memtable_bytes = 1 << 20;
    member_.options.bucket_keys = std::array<int64_t, 4>{1, 2, 4, kBucketKeys}[seed % 4];
    if (seed % 3 == 0) member_.options.slice_bytes = seed % 2 == 0 ? 1 : 8 << 10;
    member_.linearizable =
        large_values || long_keys_ || seed % 3 == 0;  // Entries may outlast a turn.
    Start();
  }

  void Step() {
    const int64_t choice = Below(100);
    if (choice < 30) {
      Put();
    } else if (choice < 34) {
      Delete();
    } else if (choice < 50) {
      Txn();
    } else if (choice < 56) {
      Lease();
    } else if (choice < 59) {
      Compact();
    } else if (choice < 85) {
      Range();
    } else if (choice < 90) {
      History();
    } else if (choice < 95) {
      HashKv();
    } else {
      Disturb();
    }
    if (OneIn(4)) CheckAnswers();
  }

  void Finish() {
    CheckAnswers();
    member_.Settle();
    EXPECT_EQ(member_.Status().dbsize(), model_.LogicalBytes());
  }

 private:
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }

  std::string Key() {
    std::string key(long_keys_ && !OneIn(5) ? 4095 : 0,
                    'k');  // Either side of where keys become long.
    for (int64_t size = 1 + Below(3); size > 0; --size) key += "\0\1a\xff"[Below(4)];
    return key;
  }

  std::string RangeEnd() { return OneIn(3) ? "" : OneIn(2) ? kZero : Key(); }

  std::string Value() {
    const int64_t small = OneIn(8) ? int64_t{kSmallValueBytesMax} + Below(2) : Below(3);
    std::string value(large_values_ && OneIn(2) ? Below(150'000) : small, "\0xy"[Below(3)]);
    return value;
  }

  int64_t LeaseId() { return OneIn(4) ? -1 : 1 + Below(3); }

  // Mostly readable, and sometimes just outside.
  int64_t Revision() {
    if (OneIn(20)) return -Below(3);
    const int64_t lowest = std::max<int64_t>(model_.compact_revision(), 1) - 1;
    return lowest + Below(model_.revision() + 2 - lowest);
  }

  pb::RangeRequest RandomRange() {
    pb::RangeRequest request;
    request.set_key(OneIn(3) ? kZero : Key());
    request.set_range_end(RangeEnd());
    if (OneIn(2)) request.set_revision(Revision());
    if (OneIn(2)) request.set_limit(Below(8) - 1);
    if (OneIn(2)) request.set_sort_order(static_cast<pb::RangeRequest::SortOrder>(Below(3)));
    if (OneIn(3)) request.set_sort_target(static_cast<pb::RangeRequest::SortTarget>(Below(5)));
    request.set_keys_only(OneIn(5));
    request.set_count_only(OneIn(10));
    if (OneIn(10)) request.set_min_mod_revision(Revision());
    if (OneIn(10)) request.set_max_mod_revision(Revision());
    if (OneIn(10)) request.set_min_create_revision(Revision());
    if (OneIn(10)) request.set_max_create_revision(Revision());
    return request;
  }

  pb::PutRequest RandomPut() {
    pb::PutRequest request;
    request.set_key(Key());
    request.set_prev_kv(OneIn(2));
    request.set_ignore_value(OneIn(12));
    request.set_ignore_lease(OneIn(12));
    if (!request.ignore_value()) request.set_value(Value());
    if (!request.ignore_lease() && OneIn(4)) request.set_lease(LeaseId());
    return request;
  }

  pb::DeleteRangeRequest RandomDelete() {
    pb::DeleteRangeRequest request;
    request.set_key(Key());
    if (OneIn(3)) request.set_range_end(RangeEnd());
    request.set_prev_kv(OneIn(2));
    return request;
  }

  pb::Compare RandomCompare() {
    pb::Compare compare;
    compare.set_key(Key());
    if (OneIn(4)) compare.set_range_end(RangeEnd());
    compare.set_result(static_cast<pb::Compare::CompareResult>(Below(4)));
    compare.set_target(static_cast<pb::Compare::CompareTarget>(Below(5)));
    const int64_t operand = OneIn(5) ? Below(5) : int64_t{compare.target()};
    if (operand == pb::Compare::VERSION) compare.set_version(Below(3));
    if (operand == pb::Compare::CREATE) compare.set_create_revision(Revision());
    if (operand == pb::Compare::MOD) compare.set_mod_revision(Revision());
    if (operand == pb::Compare::VALUE) compare.set_value(Value());
    if (operand == pb::Compare::LEASE) compare.set_lease(LeaseId());
    return compare;
  }

  // It may change a key twice, which validation does not always catch.
  pb::TxnRequest RandomTxn(int depth, bool read_only) {
    pb::TxnRequest request;
    for (int64_t i = Below(3); i > 0; --i) *request.add_compare() = RandomCompare();
    for (int64_t i = Below(9); i > 0; --i) {
      pb::RequestOp& op = OneIn(2) ? *request.add_success() : *request.add_failure();
      const int64_t kind = read_only ? 0 : Below(depth < 2 ? 7 : 6);
      if (kind < 2) {
        *op.mutable_request_range() = RandomRange();
      } else if (kind < 5) {
        *op.mutable_request_put() = RandomPut();
      } else if (kind == 5) {
        *op.mutable_request_delete_range() = RandomDelete();
      } else {
        *op.mutable_request_txn() = RandomTxn(depth + 1, false);
      }
    }
    return request;
  }

  // The answer is looked at later, so that entries share batches and reads overlap writes.
  template <typename Response>
  void Expect(uint64_t id, const google::protobuf::Message& request,
              absl::StatusOr<Response> expected) {
    if (expected.ok()) {
      expected->mutable_header()->set_cluster_id(Member::kClusterId);
      expected->mutable_header()->set_member_id(Member::kId);
      expected->mutable_header()->set_raft_term(member_.term);
    }
    checks_.emplace_back([this, id, expected, text = Describe(request)] {
      const Answer answer = member_.Await(id);
      ASSERT_EQ(answer.status, expected.status()) << text;
      if (!expected.ok()) return;
      Response actual = answer.As<Response>();
      if constexpr (std::is_same_v<Response, pb::HashKVResponse>) {
        // One that waits for a compaction's hash tells the revision at which it is answered.
        actual.mutable_header()->set_revision(expected->header().revision());
      }
      ASSERT_TRUE(actual.SerializeAsString() == expected->SerializeAsString())
          << text << "\n  gave " << Describe(actual) << "\n  not  " << Describe(*expected);
    });
  }

  std::string Describe(const google::protobuf::Message& message) const {
    return large_values_ || long_keys_ ? std::string(message.GetTypeName()) : OneLine(message);
  }

  template <typename Response>
  void ExpectWrite(const pb::InternalRaftRequest& request, absl::StatusOr<Response> expected) {
    const bool ours = !OneIn(4);
    const uint64_t id = member_.Submit(request, ours ? Member::kId : Member::kOtherId);
    if (ours) Expect(id, request, std::move(expected));
    for (std::string& event : model_.Events(kZero, kZero, noted_revision_ + 1, true)) {
      events_[model_.revision()].push_back(std::move(event));
    }
    noted_revision_ = model_.revision();
  }

  template <typename Response>
  absl::StatusOr<Response> HeaderOnly(const absl::Status& status, Response response = {}) {
    if (!status.ok()) return status;
    response.mutable_header()->set_revision(model_.revision());
    return response;
  }

  void Put() {
    pb::InternalRaftRequest request;
    pb::TxnRequest txn;
    *txn.add_success()->mutable_request_put() = *request.mutable_put() = RandomPut();
    const auto result = model_.Txn(txn);
    ExpectWrite(request,
                HeaderOnly(result.status(),
                           result.ok() ? result->responses(0).response_put() : pb::PutResponse()));
  }

  void Delete() {
    pb::InternalRaftRequest request;
    pb::TxnRequest txn;
    *request.mutable_delete_range() = RandomDelete();
    *txn.add_success()->mutable_request_delete_range() = request.delete_range();
    ExpectWrite<pb::DeleteRangeResponse>(request,
                                         model_.Txn(txn)->responses(0).response_delete_range());
  }

  void Txn() {
    if (OneIn(4)) {
      ipcpb::Query query;
      *query.mutable_txn() = RandomTxn(0, true);
      Expect(member_.Ask(query), query, model_.Txn(query.txn()));
      return;
    }
    pb::InternalRaftRequest request;
    *request.mutable_txn() = RandomTxn(0, false);
    ExpectWrite(request, model_.Txn(request.txn()));
  }

  void Lease() {
    pb::InternalRaftRequest request;
    const int64_t id = LeaseId();
    if (OneIn(3)) {
      request.mutable_lease_revoke()->set_id(id);
      ExpectWrite(request, HeaderOnly<pb::LeaseRevokeResponse>(model_.Revoke(id)));
      return;
    }
    pb::LeaseGrantResponse response;
    request.mutable_lease_grant()->set_id(id);
    request.mutable_lease_grant()->set_ttl(60);
    response.set_id(id);
    response.set_ttl(60);
    ExpectWrite(request, HeaderOnly(model_.Grant(id), response));
  }

  void Compact() {
    CheckAnswers();  // A waiting HashKV would otherwise see its hash pushed out.
    pb::InternalRaftRequest request;
    request.mutable_compaction()->set_revision(OneIn(3) ? model_.revision() : Revision());
    const absl::Status status = model_.Compact(request.compaction().revision());
    ExpectWrite(request, HeaderOnly<pb::CompactionResponse>(status));
  }

  // Pages through it as Kubernetes does, where that makes sense.
  void Range() {
    ipcpb::Query query;
    pb::RangeRequest& request = *query.mutable_range() = RandomRange();
    for (int page = 0; page < 3; ++page) {
      const auto expected = model_.Range(request);
      Expect(member_.Ask(query), query, expected);
      if (!expected.ok() || !expected->more()) return;
      request.set_key(expected->kvs().rbegin()->key() + kZero);
      if (request.revision() <= 0) request.set_revision(model_.revision());
      if (OneIn(2)) Put();
    }
  }

  void HashKv() {
    ipcpb::Query query;
    query.mutable_hash_kv()->set_revision(OneIn(3)   ? 0
                                          : OneIn(3) ? Below(model_.revision())
                                          : OneIn(2) ? model_.compact_revision()
                                                     : Revision());
    Expect(member_.Ask(query), query, model_.HashKv(query.hash_kv().revision()));
  }

  void History() {
    ipcpb::Query query;
    ipcpb::History& request = *query.mutable_history();
    const std::string key = OneIn(2) ? kZero : Key();
    const std::string range_end = RangeEnd();
    const bool prev_kv = OneIn(2);
    const KeyRange range = KeyRange::Of(key, range_end);
    request.add_ranges()->set_begin(range.begin);
    request.mutable_ranges(0)->set_end(range.end);
    if (prev_kv) *request.mutable_prev_kv_ranges() = request.ranges();
    const int64_t first = std::max<int64_t>(Revision(), 1);
    std::vector<std::string> events;
    ipc::HistoryPage page{.next_revision = first};
    do {
      request.set_first_revision(page.next_revision);
      request.set_first_change(static_cast<uint32_t>(page.next_change));
      const std::string bytes = member_.Await(member_.Ask(query)).bytes;
      std::memcpy(&page, bytes.data(), sizeof page);
      ASSERT_EQ(page.current_revision, model_.revision());
      ASSERT_EQ(page.compact_revision, model_.compact_revision());
      for (std::string& event : DescribeEvents(std::string_view(bytes).substr(sizeof page))) {
        events.push_back(std::move(event));
      }
      if (first < page.compact_revision) {
        ASSERT_TRUE(events.empty());
        return;
      }
    } while (page.next_revision <= page.current_revision);
    ASSERT_EQ(events, model_.Events(key, range_end, first, prev_kv)) << OneLine(query);
  }

  void Disturb() {
    if (!OneIn(12)) {
      member_.host.now += std::chrono::seconds(1);
      member_.Turn();
      member_.RunTask();
      return;
    }
    CheckAnswers();
    // Replaying a compaction would bring its hash back, so flush if there has been one.
    if (model_.compact_revision() != compact_revision_at_start_ || OneIn(3)) {
      member_.Stop();
    } else {
      member_.Crash();
    }
    model_.ForgetHashes();
    Start();
  }

  void Start() {
    member_.Start();
    compact_revision_at_start_ = model_.compact_revision();
    member_.Deliver(Member::kApi, ipc::WatchSync{1, 1});
    ASSERT_EQ(Take<ipc::WatchMark>(member_.api).at(0).header.revision, model_.revision());
  }

  void CheckAnswers() {
    member_.Turn();
    for (const auto& check : std::exchange(checks_, {})) check();
    CheckEvents();
  }

  // Each revision either comes as events, or is covered by a mark.
  void CheckEvents() {
    for (const test::FakePort::Sent& sent : std::exchange(member_.api.sent, {})) {
      if (sent.type == ipc::Type::kWatchMark) {
        events_.erase(events_.begin(),
                      events_.upper_bound(sent.View().As<ipc::WatchMark>().revision));
      }
      if (sent.type != ipc::Type::kEvents) continue;
      const auto run = sent.View().As<ipc::Events>();
      std::vector<std::string> expected;
      for (int64_t revision = run.first_revision; revision <= run.last_revision; ++revision) {
        ASSERT_TRUE(!events_.empty() && events_.begin()->first == revision);
        for (std::string& event : events_.begin()->second) expected.push_back(std::move(event));
        events_.erase(events_.begin());
      }
      ASSERT_EQ(DescribeEvents(sent.payload), expected);
    }
    ASSERT_TRUE(events_.empty());
  }

  std::mt19937_64 random_;
  const bool large_values_;
  const bool long_keys_;
  Member member_;
  Model model_;
  std::vector<std::function<void()>> checks_;
  std::map<int64_t, std::vector<std::string>> events_;  // Not yet seen, by revision.
  int64_t noted_revision_ = 1;
  int64_t compact_revision_at_start_ = -1;
};

void Compare(uint64_t seeds, int steps, bool large_values) {
  for (const uint64_t seed : test::Seeds(seeds)) {
    SCOPED_TRACE("BULKHEAD_SEED=" + std::to_string(seed));
    Comparison comparison(seed, large_values);
    for (int step = 0; step < steps; ++step) {
      comparison.Step();
      ASSERT_FALSE(testing::Test::HasFailure()) << "at step " << step;
    }
    comparison.Finish();
  }
}

TEST(ApplierModelTest, AgreesOnSmallValues) { Compare(8, 1200, /*large_values=*/false); }

TEST(ApplierModelTest, AgreesOnLargeValues) { Compare(2, 500, /*large_values=*/true); }

}  // namespace
}  // namespace bulkhead::applier
