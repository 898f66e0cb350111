#include "daemons/applier/read/disk_usage.h"

#include <string>

#include "shared/base/check.h"
#include "shared/usage/usage_table.h"

namespace bulkhead::applier {
namespace {

// Walks Table::kLatest and Table::kOlder side by side.
class DiskUsageJob : public ReadJob {
 public:
  DiskUsageJob(const operationspb::UsageRequest& request, const Header& header,
               int64_t compact_revision)
      : table_(request),
        header_(header),
        compact_revision_(compact_revision),
        latest_(KeyRange::WithPrefix(request.grouping().prefix())) {
    AppendOlderPrefix(older_.begin, latest_.begin);
    if (!latest_.end.empty()) AppendOlderPrefix(older_.end, latest_.end);
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (budget.is_inline() || !Walk(view, budget)) return std::nullopt;
    std::string response;
    header_.AppendTo(response);
    CHECK(table_.Finish().AppendToString(&response));
    return Output::Response(std::move(response));
  }

 private:
  bool Walk(const View& view, Budget& budget) {
    const Database& database = view.database();
    const TableCursor::Options options{.snapshot = view.snapshot(), .fill_cache = false};
    TableCursor latest(database, Table::kLatest, latest_, options);
    TableCursor older(database, Table::kOlder, older_, options);
    latest.First();
    older.First();
    std::string key;
    Position replaced_at;
    Record record;
    while (latest.valid() || older.valid()) {
      if (older.valid())
        database.Verify(DecodeOlderKey(older.key(), key, replaced_at), Table::kOlder);
      const bool is_live = latest.valid() && (!older.valid() || latest.key() <= key);
      TableCursor& row = is_live ? latest : older;
      database.Verify(record.Decode(is_live ? row.key() : key, row.value()),
                      is_live ? Table::kLatest : Table::kOlder);
      const uint64_t bytes = record.key.size() + record.value_size;
      if (is_live) {
        table_.Add(record.key, {.keys = 1, .live_bytes = bytes});
      } else if (replaced_at.revision > compact_revision_) {
        table_.Add(record.key, {.history_bytes = bytes});
      }
      budget.SpendOnRow(row.key().size() + row.value().size());
      (is_live ? latest_ : older_).begin.assign(row.key()).push_back('\0');
      row.Next();
      if (budget.exhausted()) return false;
    }
    return true;
  }

  usage::UsageTable table_;
  const Header header_;
  const int64_t compact_revision_;
  KeyRange latest_;  // What is unread of each table.
  KeyRange older_;
};

}  // namespace

std::unique_ptr<ReadJob> NewDiskUsageJob(const operationspb::UsageRequest& request,
                                         const Header& header, int64_t compact_revision) {
  return std::make_unique<DiskUsageJob>(request, header, compact_revision);
}

}  // namespace bulkhead::applier
