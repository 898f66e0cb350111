#include "daemons/applier/query/lease_reads.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "daemons/applier/store/coding.h"
#include "proto/etcd/lease.pb.h"
#include "shared/api/errors.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

constexpr size_t kPartBytes = 1 << 20;
// gRPC's bound, as etcd sets it.
constexpr size_t kResponseBytesMax = std::numeric_limits<int32_t>::max();
// A list is refused while others hold this many leases, which is 128 MiB.
constexpr size_t kListedMax = 8 << 20;
// What a lease costs in a list, beyond its row. It keeps a run to about 2,000 leases, whose
// deadlines the applier's thread finds in a fraction of a millisecond.
constexpr size_t kListedLeaseCost = 768;

// Walks the rows of Table::kMeta under a prefix, over many steps.
class MetaScan {
 public:
  explicit MetaScan(const std::string& prefix)
      : prefix_size_(prefix.size()), unread_(KeyRange::WithPrefix(prefix)) {}

  // Gives `visit` each row's key, without the prefix. Returns true once it has seen them all.
  bool Step(const View& view, Budget& budget, absl::FunctionRef<void(std::string_view)> visit) {
    if (finished_) return true;
    TableCursor rows(view.database(), Table::kMeta, unread_,
                     {.snapshot = view.snapshot(),
                      .fill_cache = budget.is_inline(),
                      .deleted_runs = TableCursor::Options::DeletedRuns::kReport});
    for (rows.First(); rows.valid(); rows.Next()) {
      if (budget.exhausted()) return false;
      budget.SpendOnRow(rows.on_deleted_row() ? Budget::kDeletedRunCost : rows.key().size());
      if (!rows.on_deleted_row()) visit(rows.key().substr(prefix_size_));
      unread_.begin.assign(rows.key()).push_back('\0');
    }
    return finished_ = true;
  }

 private:
  const size_t prefix_size_;
  KeyRange unread_;
  bool finished_ = false;
};

class LeaseKeysJob : public ReadJob {
 public:
  LeaseKeysJob(int64_t lease, std::string response)
      : keys_(MetaKey(MetaTag::kLeaseKey, lease)), response_(std::move(response)) {}

  std::optional<Output> Step(const View& view, Budget& budget) override {
    const bool finished = keys_.Step(view, budget, [this](std::string_view key) {
      wire::AppendBytes(response_, pb::LeaseTimeToLiveResponse::kKeysFieldNumber, key);
    });
    if (response_.size() > kResponseBytesMax) {
      return Output::Error(
          absl::ResourceExhaustedError("bulkhead: the lease's keys do not fit in one response"));
    }
    if (!finished) return std::nullopt;
    return Output::Response(std::exchange(response_, {}));
  }

  size_t HeldBytes() const override { return response_.size(); }

 private:
  MetaScan keys_;
  std::string response_;
};

// A merge sort. Each step reads a run of ids, AfterStep adds their deadlines, and the next step
// sorts the run. The runs are merged as the response is written.
class LeaseListJob : public ReadJob {
 public:
  LeaseListJob(const Header& header, std::optional<Access::Permit> permit,
               const LeaseKeeper& keeper, std::shared_ptr<std::atomic<size_t>> listed, size_t count)
      : permit_(std::move(permit)), keeper_(keeper), listed_(std::move(listed)), count_(count) {
    *listed_ += count_;
    header.AppendTo(part_);
    size_ = part_.size();
  }
  LeaseListJob(const LeaseListJob&) = delete;
  LeaseListJob& operator=(const LeaseListJob&) = delete;
  ~LeaseListJob() override { *listed_ -= count_; }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (permit_) {
      const bool checked = CheckKeys(view, budget);
      if (refused_) return Output::Error(permit_->refusal);
      if (!checked) return std::nullopt;
    }
    SortRun();
    if (!ReadRun(view, budget)) return std::nullopt;
    if (!run_.empty()) {
      if (!budget.is_inline()) return std::nullopt;
      AfterStep();  // This is the applier's thread.
      SortRun();
    }
    return Merge(budget);
  }

  void AfterStep() override {
    for (auto& [deadline, id] : run_) deadline = keeper_.DeadlineOf(id);
  }

  // The runs are bounded by LeaseLister.
  size_t HeldBytes() const override { return part_.size(); }

 private:
  // Deadlines and ids. A sorted run has its first lease at the back.
  using Run = std::vector<std::pair<TimePoint, int64_t>>;

  static bool ComesLater(const Run& a, const Run& b) { return a.back() > b.back(); }

  static void AppendLease(std::string& out, int64_t id) {
    const size_t size = id == 0 ? 0 : 1 + wire::VarintSize(id);
    wire::AppendPrefix(out, pb::LeaseLeasesResponse::kLeasesFieldNumber, size);
    wire::AppendNumber(out, pb::LeaseStatus::kIDFieldNumber, id);
  }

  bool CheckKeys(const View& view, Budget& budget) {
    return keys_.Step(view, budget, [&](std::string_view row) {
      Decoder decoder(row);
      const uint64_t id = decoder.BigEndian();
      if (refused_ || permit_->keys.Covers(decoder.rest(), {})) return;
      // An imported key may name a lease that does not exist.
      budget.SpendOnLookup(0);
      refused_ =
          view.database().Get(Table::kMeta, MetaKey(MetaTag::kLease, id), view.snapshot(), buffer_);
    });
  }

  bool ReadRun(const View& view, Budget& budget) {
    return ids_.Step(view, budget, [&](std::string_view row) {
      budget.SpendOnRow(kListedLeaseCost);
      const auto id = static_cast<int64_t>(Decoder(row).BigEndian());
      run_.emplace_back(TimePoint(), id);
      buffer_.clear();
      AppendLease(buffer_, id);
      size_ += buffer_.size();
    });
  }

  void SortRun() {
    if (run_.empty()) return;
    std::ranges::sort(run_, std::greater());
    runs_.push_back(std::exchange(run_, {}));
    std::ranges::push_heap(runs_, ComesLater);
  }

  std::optional<Output> Merge(Budget& budget) {
    while (!runs_.empty() && part_.size() < kPartBytes) {
      if (budget.exhausted()) return std::nullopt;
      budget.SpendOnRow(0);
      std::ranges::pop_heap(runs_, ComesLater);
      Run& run = runs_.back();
      AppendLease(part_, run.back().second);
      run.pop_back();
      if (run.empty()) {
        runs_.pop_back();
      } else {
        std::ranges::push_heap(runs_, ComesLater);
      }
    }
    const bool whole = part_.size() == size_;
    return Output{.kind = whole ? ipc::Result::kResponse : ipc::Result::kPart,
                  .size = size_,
                  .bytes = std::exchange(part_, {}),
                  .last = runs_.empty()};
  }

  const std::optional<Access::Permit> permit_;
  const LeaseKeeper& keeper_;
  const std::shared_ptr<std::atomic<size_t>> listed_;
  const size_t count_;
  MetaScan keys_{MetaKey(MetaTag::kLeaseKey)};
  MetaScan ids_{MetaKey(MetaTag::kLease)};
  bool refused_ = false;
  Run run_;                // Not yet sorted.
  std::vector<Run> runs_;  // A heap.
  uint64_t size_ = 0;      // Of the whole response.
  std::string part_;
  std::string buffer_;
};

}  // namespace

std::unique_ptr<ReadJob> NewLeaseKeysJob(int64_t lease, std::string response) {
  return std::make_unique<LeaseKeysJob>(lease, std::move(response));
}

absl::StatusOr<std::unique_ptr<ReadJob>> LeaseLister::NewJob(const Header& header,
                                                             std::optional<Access::Permit> permit) {
  if (*listed_ >= kListedMax) return errors::kTooManyRequests.status();
  return std::make_unique<LeaseListJob>(header, std::move(permit), keeper_, listed_,
                                        leases_.all().size());
}

}  // namespace bulkhead::applier
