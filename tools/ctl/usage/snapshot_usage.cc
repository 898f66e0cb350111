#include "tools/ctl/usage/snapshot_usage.h"

#include <absl/container/btree_map.h>

#include <deque>
#include <queue>
#include <tuple>

#include "proto/etcd/mvcc.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/schema.h"
#include "shared/usage/usage_table.h"
#include "tools/ctl/offline/spool.h"
#include "tools/ctl/text/progress.h"

namespace bulkhead::ctl {
namespace {

namespace etcd = etcd_files;
using operationspb::Usage;
using usage::Sizes;

// Of a key in the map, beyond its own bytes.
constexpr size_t kRowBytes = 96;

// What a key holds after `later`, which follows `sizes` in the history.
void Append(Sizes& sizes, const Sizes& later) {
  sizes = {later.keys, later.live_bytes,
           sizes.history_bytes + sizes.live_bytes + later.history_bytes};
}

// An external merge sort, which adds up each key's changes as it goes.
class Sorter {
 public:
  explicit Sorter(size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  absl::Status Add(const std::string& key, const Sizes& change) {
    const auto [row, is_new] = rows_.try_emplace(key);
    Append(row->second, change);
    if (is_new) held_bytes_ += kRowBytes + key.size();
    return held_bytes_ > memory_bytes_ ? Spill() : absl::OkStatus();
  }

  absl::Status Drain(usage::UsageTable& table) {
    if (runs_.empty()) {
      for (const auto& [key, sizes] : rows_) table.Add(key, sizes);
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Spill());
    std::vector<Usage> heads(runs_.size());
    const auto is_later = [&](size_t a, size_t b) {
      return std::tie(heads[a].prefix(), a) > std::tie(heads[b].prefix(), b);
    };
    std::priority_queue<size_t, std::vector<size_t>, decltype(is_later)> order(is_later);
    for (size_t run = 0; run < runs_.size(); ++run) {
      if (runs_[run].Next(heads[run])) order.push(run);
    }
    while (!order.empty()) {
      const std::string key = heads[order.top()].prefix();
      Sizes sizes;
      while (!order.empty() && heads[order.top()].prefix() == key) {
        const size_t run = order.top();
        order.pop();
        Append(sizes, {heads[run].keys(), heads[run].live_bytes(), heads[run].history_bytes()});
        if (runs_[run].Next(heads[run])) order.push(run);
      }
      table.Add(key, sizes);
    }
    for (const Spool& run : runs_) RETURN_IF_ERROR(run.status());
    return absl::OkStatus();
  }

 private:
  absl::Status Spill() {
    Spool& run = runs_.emplace_back();
    Usage row;
    for (const auto& [key, sizes] : rows_) {
      row.set_prefix(key);
      row.set_keys(sizes.keys);
      row.set_live_bytes(sizes.live_bytes);
      row.set_history_bytes(sizes.history_bytes);
      RETURN_IF_ERROR(run.Add(row));
    }
    rows_.clear();
    held_bytes_ = 0;
    return absl::OkStatus();
  }

  const size_t memory_bytes_;
  absl::btree_map<std::string, Sizes> rows_;
  size_t held_bytes_ = 0;
  std::deque<Spool> runs_;  // Oldest first.
};

}  // namespace

absl::StatusOr<operationspb::UsageResponse> UsageOfSnapshot(
    const std::string& path, const operationspb::UsageRequest& request, size_t memory_bytes) {
  const auto database = bolt::Reader::Open(path);
  RETURN_IF_ERROR(database.status());
  RETURN_IF_ERROR(etcd::Summary::Read(*database).status());
  ProgressMeter meter(std::chrono::seconds(2));
  if (etcd::HasDigest(database->file().size())) {
    RETURN_IF_ERROR(etcd::CheckDigest(database->file(), [&](uint64_t done, uint64_t total) {
      meter.Show("checking the SHA-256", done, total);
    }));
  }
  Sorter sorter(memory_bytes);
  mvccpb::KeyValue kv;
  uint64_t read_bytes = 0;
  int64_t revision = 0;
  RETURN_IF_ERROR(
      database->ForEach(etcd::kKeyBucket, [&](std::string_view row, std::string_view value) {
        const std::optional<etcd::RevisionKey> at = etcd::RevisionKey::Decode(row);
        if (!at || !ParseMessage(value, kv))
          return etcd::DamagedRow(*database, etcd::kKeyBucket, row);
        revision = at->revision;
        meter.Show("reading the keys", read_bytes += row.size() + value.size(), database->bytes());
        if (kv.key().empty() || !kv.key().starts_with(request.grouping().prefix()))
          return absl::OkStatus();
        return sorter.Add(kv.key(),
                          at->is_delete ? Sizes() : Sizes{1, kv.key().size() + kv.value().size()});
      }));
  usage::UsageTable table(request);
  RETURN_IF_ERROR(sorter.Drain(table));
  operationspb::UsageResponse response = table.Finish();
  response.mutable_header()->set_revision(revision);
  return response;
}

}  // namespace bulkhead::ctl
