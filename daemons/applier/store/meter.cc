#include "daemons/applier/store/meter.h"

#include <ctime>
#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/log.h"
#include "shared/metrics/names.h"
#include "shared/metrics/operations.h"

namespace bulkhead::applier::meter {

using metrics::Counter;
using metrics::Doubling;
using metrics::Histogram;
using metrics::StateGauge;

const Counter ranges("etcd_mvcc_range_total", "Ranges read, those in transactions too.");
const Counter deletes("etcd_mvcc_delete_total", "Deletions applied, those in transactions too.");
const Counter transactions("etcd_mvcc_txn_total", "Transactions run.");
const Counter leases_revoked("etcd_debugging_lease_revoked_total", "Leases revoked or expired.");
const Counter leases_renewed("etcd_debugging_lease_renewed_total", "Leases renewed as leader.");
const Counter leases_expired("etcd_debugging_server_lease_expired_total",
                             "Leases found expired as leader.");
const Counter rows_purged("etcd_debugging_mvcc_db_compaction_keys_total",
                          "Old versions and deletions that compaction has removed.");
const metrics::Gauge open_reads("etcd_mvcc_db_open_read_transactions",
                                "Long reads that hold a view of the store.");
const metrics::Gauge defragmenting("etcd_disk_defrag_inflight", "Whether Defragment is running.");
const Histogram commits("etcd_disk_backend_commit_duration_seconds",
                        "How long the applier waited to write a batch to the store.",
                        Doubling(0.001, 14));
const Histogram flushes("bulkhead_store_flush_duration_seconds",
                        "How long it took to make the store durable, in the background.",
                        Doubling(0.001, 16));
const Histogram defragmentations("etcd_disk_backend_defrag_duration_seconds",
                                 "How long Defragment took.", Doubling(0.1, 13));

namespace {

using ipcpb::Query;

const StateGauge applied(metrics::names::kApplied, "The index of the last entry applied.");
const StateGauge size("etcd_mvcc_db_total_size_in_bytes", "The store's size, as the quota counts.");
const StateGauge size_in_use("etcd_mvcc_db_total_size_in_use_in_bytes",
                             "The same as the total, since freed space returns by itself.");
const StateGauge keys("etcd_debugging_mvcc_keys_total", "Keys that exist.");
const StateGauge revision("etcd_debugging_mvcc_current_revision", "The newest revision.");
const StateGauge compact_revision("etcd_debugging_mvcc_compact_revision",
                                  "The revision of the last compaction.");
const StateGauge diverged("bulkhead_store_diverged",
                          "Whether this member's data differs from the majority's.");
const Counter puts("etcd_mvcc_put_total", "Puts applied, those in transactions too.");
const StateGauge put_bytes("etcd_debugging_mvcc_total_put_size_in_bytes",
                           "Bytes of keys and values put.");
const Counter leases_granted("etcd_debugging_lease_granted_total", "Leases granted.");
const Histogram lease_ttls("etcd_debugging_lease_ttl_total", "Seconds to live of leases granted.",
                           Doubling(1, 24));
const Histogram purge_pauses("etcd_debugging_mvcc_db_compaction_pause_duration_milliseconds",
                             "How long a step of compaction held the applier.", Doubling(1, 13));
const Histogram compactions("etcd_debugging_mvcc_db_compaction_total_duration_milliseconds",
                            "How long a compaction took.", Doubling(100, 14));
const StateGauge last_compaction("etcd_debugging_mvcc_db_compaction_last",
                                 "When the last compaction ended, in Unix seconds.");
const Counter slow_applies("etcd_server_slow_apply_total",
                           "Entries and ranges that took over --warning-apply-duration.");
const metrics::Family<Histogram> apply_durations("etcd_server_apply_duration_seconds",
                                                 "How long applying an entry took.",
                                                 {"version", "op", "success"},
                                                 Doubling(0.0001, 20));
const metrics::Family<Histogram> range_durations("etcd_server_range_duration_seconds",
                                                 "How long a read took to its first output.",
                                                 {"success"}, Doubling(0.0001, 20));
const Histogram good_ranges = range_durations.With({"true"});

OperationHistograms applies([](uint32_t field, const char* success) {
  return apply_durations.With({"v3", OperationName(field), success});
});
Duration slow_limit = Duration::max();
metrics::Throttle slow_warnings;
const QueryTimer* current_query = nullptr;

template <typename Description>
void WarnIfSlow(Duration took, const char* prefix, Description describe) {
  if (took <= slow_limit) return;
  slow_applies.Add();
  const auto suppressed = slow_warnings.Admit();
  if (!suppressed) return;
  log::Warn("apply request took too long",
            {{"took", metrics::DurationText(took)},
             {"expected-duration", metrics::DurationText(slow_limit)},
             {"prefix", prefix},
             {"request", describe()},
             {"suppressed", *suppressed}});
}

template <typename Description>
void CountRead(bool succeeded, Duration took, Description describe) {
  (succeeded ? good_ranges : range_durations.With({"false"})).Observe(took);
  WarnIfSlow(took, "read-only range ", describe);
}

double Millis(Duration duration) { return metrics::Seconds(duration) * 1000; }

}  // namespace

void SetSlowLimit(Duration limit) { slow_limit = limit; }

void NoteProgress(const Progress& progress) {
  diverged.Set(progress.digest.diverged_at != 0 ? 1 : 0);
  applied.Set(progress.applied_index);
  size.Set(progress.logical_bytes);
  size_in_use.Set(progress.logical_bytes);
  keys.Set(progress.keys);
  revision.Set(progress.revision);
  compact_revision.Set(progress.compact_revision);
}

void CountPut(size_t bytes) {
  puts.Add();
  put_bytes.Add(bytes);
}

void CountGrant(int64_t ttl) {
  leases_granted.Add();
  lease_ttls.Observe(static_cast<double>(ttl));
}

void CountApply(std::string_view entry, bool succeeded, Duration took) {
  const uint32_t operation = OperationOf(entry);
  if (operation == 0) return;
  applies.Of(operation, succeeded).Observe(took);
  WarnIfSlow(took, "", [&] { return DescribeEntry(entry); });
}

void CountPurgeStep(Duration pause) { purge_pauses.Observe(Millis(pause)); }

void CountCompaction(Duration took) {
  compactions.Observe(Millis(took));
  last_compaction.Set(std::time(nullptr));
}

QueryTimer::QueryTimer(std::string_view query) : query_(query) {
  const uint32_t field = OperationOf(query);
  if (field == Query::kRangeFieldNumber || field == Query::kRangeStreamFieldNumber ||
      field == Query::kTxnFieldNumber) {
    current_query = this;
  }
}

QueryTimer::~QueryTimer() { current_query = nullptr; }

void QueryTimer::End(bool succeeded) const {
  if (current_query != this) return;
  CountRead(succeeded, stopwatch_.Elapsed(), [this] { return DescribeQuery(query_); });
}

std::optional<QueryTimer::Rest> QueryTimer::Defer() {
  const QueryTimer* const timer = std::exchange(current_query, nullptr);
  if (timer == nullptr) return std::nullopt;
  return Rest{timer->stopwatch_, DescribeQuery(timer->query_)};
}

void QueryTimer::Rest::End(bool succeeded) const {
  CountRead(succeeded, stopwatch.Elapsed(), [this] { return description; });
}

}  // namespace bulkhead::applier::meter
