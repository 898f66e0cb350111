#include "daemons/wal/meter.h"

#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/names.h"
#include "shared/metrics/slow.h"

namespace bulkhead::wal {
namespace {

constexpr Duration kSlowSync = std::chrono::seconds(1);

const metrics::Histogram writes("etcd_disk_wal_write_duration_seconds",
                                "How long writes to the log took, without their syncs.",
                                metrics::Doubling(0.001, 14));
const metrics::Histogram syncs(metrics::names::kWalSync, "How long syncs of the log took.",
                               metrics::Doubling(0.001, 14));
// etcd calls it a gauge, but it must count on across restarts.
const metrics::StateGauge written("etcd_disk_wal_write_bytes_total", "Bytes written to the log.");
metrics::Throttle slow_warnings;

}  // namespace

absl::Status WriteAndSyncMetered(File& file, uint64_t offset, std::string_view bytes) {
  const metrics::Stopwatch stopwatch;
  RETURN_IF_ERROR(file.Write(offset, bytes));
  const Duration write_took = stopwatch.Elapsed();
  writes.Observe(write_took);
  written.Add(bytes.size());
  absl::Status status = file.Sync();
  const Duration took = stopwatch.Elapsed();
  syncs.Observe(took - write_took);
  if (took <= kSlowSync) return status;
  if (const auto suppressed = slow_warnings.Admit()) {
    log::Warn("slow fdatasync", {{"took", metrics::DurationText(took)},
                                 {"expected-duration", metrics::DurationText(kSlowSync)},
                                 {"bytes", bytes.size()},
                                 {"suppressed", *suppressed}});
  }
  return status;
}

}  // namespace bulkhead::wal
